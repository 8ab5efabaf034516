"""The pieces of text in a transcript, each with a name that addresses it within its step."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from envhub.domain.change import unified_diff
from envhub.domain.episode import Trajectory
from envhub.domain.step import Call, Edit, Step

KINDS = {"command": "Commands", "diff": "Diffs", "output": "Output", "text": "Messages", "prompt": "Prompt"}
# Colour and cursor codes. They carry no words, and would split those around them.
TERMINAL_CODE = re.compile(r"\x1b\[[0-?]{0,64}[ -/]?[@-~]|\x1b\([AB0]")


class Passage(NamedTuple):
    name: str
    kind: str
    text: str


def without_codes(text: str) -> str:
    return TERMINAL_CODE.sub("", text) if "\x1b" in text else text


def passages_of(trajectory: Trajectory) -> Iterator[tuple[int, Passage]]:
    """With their steps. The prompt is step 0, and what was left at the end belongs to the last."""
    for passage in prompt_passages(trajectory):
        yield 0, passage
    for number, step in enumerate(trajectory.steps, 1):
        for passage in step_passages(step):
            yield number, passage
    last = len(trajectory.steps)
    if trajectory.patch:
        yield last, Passage("patch", "patch", trajectory.patch)
    if trajectory.changes:
        seen = {(change.path, change.after) for step in trajectory.steps for change in step.changes}
        for change in trajectory.changes:
            if (change.path, change.after) not in seen:
                yield last, Passage("patch", "patch", change.diff or change.path)


def prompt_passages(trajectory: Trajectory) -> Iterator[Passage]:
    for index, message in enumerate(trajectory.prompt):
        yield Passage(f"prompt-{index}", "prompt", message.text)


def step_passages(step: Step) -> Iterator[Passage]:
    if step.reasoning:
        yield Passage("reasoning", "text", step.reasoning)
    if step.text:
        yield Passage("text", "text", step.text)
    for index, call in enumerate(step.calls):
        yield Passage(f"call-{index}", "command", request_of(call))
        for number, edit in enumerate(call.edits):
            yield Passage(f"edit-{index}-{number}", "diff", diff_of(edit))
        if call.output:
            yield Passage(f"output-{index}", "output", call.output)
    for index, change in enumerate(step.changes):
        yield Passage(f"change-{index}", "diff", change.diff or change.path)
    for index, reply in enumerate(step.replies):
        yield Passage(f"reply-{index}", "output", reply.text)


def request_of(call: Call) -> str:
    """What was asked of a tool, as a person would read it."""
    if call.command is not None:
        return call.command
    if call.edits:
        return " ".join([call.tool, *dict.fromkeys(edit.path for edit in call.edits)])
    return "\n".join([call.tool, *(f"{name}: {_words(value)}" for name, value in call.arguments.items())])


def diff_of(edit: Edit) -> str:
    """What an editor tool was asked to do. Its line numbers are not the file's."""
    old, new = (text if text.endswith("\n") or not text else f"{text}\n" for text in (edit.old, edit.new))
    return unified_diff(edit.path.lstrip("/"), old, new)


def _words(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
