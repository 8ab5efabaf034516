"""Actions that a model wrote into its text, for harnesses that do without tool calls."""

import json
import re
import shlex

from envhub.domain.step import Call, Edit, Step
from envhub.formats.trajectories.calls import make_call, shell_call
from envhub.formats.trajectories.values import Row, obj, objects, without_surrogates

FENCE = re.compile(r"```(?:bash|mswea_bash_command)[ \t]*\r?\n")
THINKING = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)
LINE_EDIT = re.compile(r"edit (\d+):\d+[ \t]*\n(.*?)(?:\n?end_of_edit\s*)?$", re.DOTALL)
LONGEST_SPLIT = 300_000  # shlex takes quadratic time
# SWE-agent's commands that no shell has.
VIEWER_COMMANDS = {
    "goto",
    "scroll_up",
    "scroll_down",
    "search_file",
    "search_dir",
    "find_file",
    "submit",
    "filemap",
}


def take_thinking(step: Step) -> None:
    if match := THINKING.match(step.text):
        step.reasoning, step.text = step.reasoning or match[1].strip(), step.text[match.end() :]


def take_xml_calls(step: Step) -> bool:
    """<function=NAME><parameter=KEY>VALUE</parameter></function>, or JSON inside <tool_call>."""
    if "<function=" in step.text:
        step.text, *parts = step.text.split("<function=")
        step.calls = [_xml_call(part.partition("</function>")[0]) for part in parts]
        step.text = step.text.rstrip().removesuffix("<tool_call>").rstrip()
    elif "<tool_call>" in step.text:
        before, *parts = step.text.split("<tool_call>")
        asked = [_leading_json(part) for part in parts]
        if all("name" in call for call in asked):
            step.text = before.rstrip()
            step.calls = [make_call(call["name"], call.get("arguments")) for call in asked]
    return bool(step.calls)


def take_fenced_command(step: Step) -> None:
    """mini-swe-agent runs a turn only if it holds exactly one block."""
    blocks, at = [], 0
    while (match := FENCE.search(step.text, at)) and (end := step.text.find("\n```", match.end() - 1)) >= 0:
        blocks.append((match.start(), match.end(), end))
        at = end + 4
    step.calls = [shell_call(step.text[start:end].strip()) for _, start, end in blocks]
    step.rejected = len(blocks) != 1
    if not step.rejected:
        step.text = (step.text[: blocks[0][0]] + step.text[at:]).strip()


def take_terminus_commands(step: Step) -> None:
    """Its raw replies: JSON with a list of `commands`, or the same in XML."""
    if '"keystrokes"' in step.text:
        asked = objects(_leading_json(step.text).get("commands"))
    else:
        parts = [part.partition("</keystrokes>")[0] for part in step.text.split("<keystrokes")[1:]]
        asked = [{"keystrokes": part.partition(">")[2]} for part in parts]
    step.calls = [make_call("bash_command", command) for command in asked]


def command_string_call(action: str, open_file: str) -> Call:
    """One of SWE-agent's actions. Its editors are commands too, and some act on the file that is open."""
    name = action.split(maxsplit=1)[0]
    if match := LINE_EDIT.match(action):
        call = Call(tool="edit", arguments={"command": action})
        call.edits = (
            [Edit(path=open_file, kind="replace", new=match[2], line=int(match[1][:9]))] if open_file else []
        )
        return call
    if name in VIEWER_COMMANDS:
        return make_call(name, action.strip().removeprefix(name).strip())
    if name not in ("str_replace_editor", "create", "open", "edit", "insert") or len(action) > LONGEST_SPLIT:
        return shell_call(action.strip())
    try:
        words = shlex.split(action)[1:]
    except ValueError:
        return shell_call(action.strip())
    if name == "str_replace_editor":
        return make_call(name, dict(zip(("command", "path"), words, strict=False)) | _options(words[2:]))
    keys = {
        "create": ("path",),
        "open": ("path", "line"),
        "edit": ("search", "replace"),
        "insert": ("text", "insert_line"),
    }
    arguments = {"path": open_file} | dict(zip(keys[name], words, strict=False))
    return make_call(name, arguments | ({"content": ""} if name == "create" else {}))


def _options(words: list[str]) -> Row:
    options: Row = {}
    key = ""
    for word in words:
        if re.fullmatch(r"--(file_text|old_str|new_str|insert_line|view_range)", word):
            key = word[2:]
        elif key:
            options[key] = f"{options[key]} {word}" if key in options else word
    return options


def _xml_call(source: str) -> Call:
    name, _, body = source.partition(">")
    arguments = {}
    for part in body.split("<parameter=")[1:]:
        key, _, value = part.partition("</parameter>")[0].partition(">")
        arguments[key] = value[1:-1] if value.startswith("\n") and value.endswith("\n") else value
    return make_call(name.strip(), arguments) if name.strip() else Call(tool="")


def _leading_json(source: str) -> Row:
    try:
        return obj(
            without_surrogates(json.JSONDecoder(strict=False).raw_decode(source, source.index("{"))[0])
        )
    except (ValueError, RecursionError):
        return {}
