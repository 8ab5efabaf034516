"""What the harnesses for outside agents cannot work with, known before a run is stored."""

from typing import Any

from envhub.domain.errors import BadInput

PRESET_NAMES = ("mini-swe-agent", "codex", "claude-code")


def check_command(options: dict[str, Any], system_prompt: str) -> None:
    if system_prompt:
        raise BadInput("system_prompt: the command harness takes none, since its agent brings its own.")
    command = options.get("command")
    if len(options) == 1 and (
        options.get("preset") in PRESET_NAMES or (isinstance(command, str) and command.strip())
    ):
        return
    given = ", ".join(f"{key}={value}" for key, value in options.items())[:200] or "none"
    raise BadInput(
        f"options: the command harness takes one, preset={'|'.join(PRESET_NAMES)} or command=COMMAND. "
        f"Given: {given}."
    )


def check_a2a(**given: object) -> None:
    """`given` are a run's options, sampling, system prompt and limits on tokens and cost."""
    for name, value in given.items():
        if value:
            raise BadInput(f"{name}: an A2A agent calls its model itself, so this cannot be applied.")
