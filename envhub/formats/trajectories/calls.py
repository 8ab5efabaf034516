"""Every agent's tools, normalised to what was run, edited and read."""

import re
import shlex
from typing import Any

from envhub.domain.errors import BadInput
from envhub.domain.step import Call, Edit
from envhub.formats.trajectories.values import Row, decoded, first, items, number, obj, objects, text, whole

SHELLS = {
    *(
        "bash",
        "sh",
        "shell",
        "exec",
        "run",
        "terminal",
        "execute",
        "execute_bash",
        "bash_command",
        "bash_run",
    ),
    *("exec_command", "run_command", "execute_command", "shell_command", "run_shell_command", "local_shell"),
    *("run_terminal_cmd", "run_bash", "run_shell", "bash_session", "container.exec", "write_stdin"),
    *("command_execution", "terminal_tool", "shell_exec", "bash_tool"),
}
SHELL_LIKE = re.compile("shell|bash|term|exec|cmd|command|run|console")
PYTHONS = {"python", "ipython", "run_ipython", "execute_ipython_cell", "run_python", "execute_python"}
READERS = {"read", "read_file", "view", "view_file", "open", "open_file", "cat", "read_many_files"}
WRITERS = {"write", "write_file", "create", "create_file", "write_to_file", "save_file"}
DELETERS = {"delete", "delete_file", "remove_file"}
PATHS = ("path", "file_path", "filePath", "filename", "file", "absolute_path", "target_file", "notebook_path")
OLD = ("old_str", "old_string", "oldString", "old_text", "oldText", "search")
NEW = ("new_str", "new_string", "newString", "new_text", "newText", "replace", "new_source", "insert_text")
MAX_NESTING = 100

PATCH_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+?)\r?$\n?", re.MULTILINE)
PATCH_ONLY = re.compile(r"\s*(apply_?patch)\b[^\n]*\n?")
EXIT_CODE = re.compile(
    r"(?:<returncode>|\(exit code |Exit code:? (?:Error: Exit code )?"
    r"|(?:[^\n]{0,80}\n){0,3}Process exited with code )"
    r"(-?\d{1,4})\b"
)
EXIT_CODE_AT_END = re.compile(r"\[(?:The command completed|Command finished) with exit code (-?\d{1,4})")
EDITOR_ERROR = re.compile(
    r"\s*(OBSERVATION:\s*)?(EXECUTION RESULT of \[\w+\]:\s*|Execution output of \[\w+\]:\s*)?"
    r"(error\b|<tool_use_error>|No replacement was performed|Your proposed edit has introduced|usage: "
    r"|Invalid `|Parameter `|File already exists|The path .{1,300} (does not exist|is not an absolute)"
    r"|apply_patch verification failed|Failed to |Your edit was not applied|Multiple occurrences)",
    re.IGNORECASE,
)


def make_call(tool: Any, arguments: Any, call_id: Any = "") -> Call:
    arguments = decoded(arguments)
    if not isinstance(arguments, dict):
        arguments = {} if arguments in (None, "") else {"input": arguments}
    call = Call(tool=text(tool) or "tool", id=text(call_id), arguments=arguments)
    if any(isinstance(value, dict | list) for value in arguments.values()):
        _check_nesting(arguments)
    name = call.tool.lower().rpartition("__")[2].removeprefix("functions.")
    if name in SHELLS:
        _read_shell(call, name)
    elif name in PYTHONS:
        code = text(first(arguments, "code", "command", "input"))
        call.command = f"python - <<'PYTHON'\n{code.rstrip()}\nPYTHON" if code else None
    elif "patch" in name:
        call.edits = patch_edits(text(first(arguments, "input", "patch", "patchText")))
    elif path := text(first(arguments, *PATHS)):
        _read_editor(call, name, path)
    elif SHELL_LIKE.search(name) and first(arguments, "command", "cmd"):
        _read_shell(call, name)
    return call


def shell_call(command: str, tool: str = "bash") -> Call:
    return make_call(tool, {"command": command})


def set_output(call: Call, output: str, *, failed: bool = False) -> None:
    """Harnesses wrap a result in their own template, from which the exit code is taken."""
    if output.startswith("{") and isinstance(result := decoded(output), dict) and "output" in result:
        details = obj(result, "metadata") or result
        if (code := whole(first(details, "returncode", "exit_code"))) is not None:
            output, call.exit_code = text(result["output"]), code
            call.seconds = number(details.get("duration_seconds"))
    elif call.command is not None and call.exit_code is None:
        match = EXIT_CODE.match(output) or EXIT_CODE_AT_END.search(output, max(0, len(output) - 400))
        call.exit_code = int(match[1]) if match else None
    call.output = output
    if call.command is None:
        call.failed = failed or bool(call.edits and (call.exit_code or EDITOR_ERROR.match(output)))
    else:
        # A command that exits with 1 has still run, and what it wrote is written.
        call.failed = failed and not call.exit_code


def patch_edits(patch: str) -> list[Edit]:
    """Codex's own patch language, which is not a unified diff."""
    edits = []
    _, *parts = PATCH_FILE.split(patch.partition("\n*** End Patch")[0] + "\n")
    for action, path, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if action == "Delete":
            edits.append(Edit(path=path, kind="delete"))
        elif action == "Add":
            edits.append(Edit(path=path, kind="write", new=_side(body, "+")))
        else:
            if moved := re.match(r"\*\*\* Move to: (.+)\n", body):
                edits.append(Edit(path=path, kind="delete"))
                path, body = moved[1], body[moved.end() :]
            hunks = [hunk for hunk in re.split(r"(?m)^@@.*\n", body) if re.search(r"(?m)^[-+]", hunk)]
            edits += [Edit(path=path, kind="replace", old=_side(h, "- "), new=_side(h, "+ ")) for h in hunks]
    return edits


def _side(hunk: str, marks: str) -> str:
    return "".join(f"{line[1:]}\n" for line in hunk.split("\n") if line and line[0] in marks)


def _read_shell(call: Call, name: str) -> None:
    arguments = call.arguments
    command = first(arguments, "command", "cmd", "keystrokes", "chars", "input", "script", "commands", "code")
    if isinstance(command, list):
        words = [text(word) for word in command]
        if "commands" in arguments:
            command = "\n".join(words)
        elif len(words) == 3 and words[1] in ("-c", "-lc", "-ic"):
            command = words[2]
        else:
            command = "\n".join(words) if words[:1] == ["apply_patch"] else shlex.join(words)
    if command is None:
        return
    call.command = text(command)
    call.keystrokes = name in ("bash_command", "write_stdin", "bash_session") or arguments.get(
        "is_input"
    ) in (True, "true")
    if "*** Begin Patch" in call.command and "apply_patch" in call.command:
        call.edits = patch_edits(call.command)
        after = call.command.rpartition("*** End Patch")[2]
        if PATCH_ONLY.match(call.command) and len(after.split()) <= 1:
            call.command = None


def _read_editor(call: Call, name: str, path: str) -> None:
    arguments = call.arguments
    action = text(arguments.get("command")) or name
    content = first(arguments, "file_text", "content", "contents", "text")
    if action in READERS:
        call.reads = [path]
    elif action in DELETERS:
        call.edits = [Edit(path=path, kind="delete")]
    elif action in WRITERS and content is not None:
        call.edits = [Edit(path=path, kind="write", new=text(content))]
    elif action == "insert":
        new = text(first(arguments, *NEW) or content)
        call.edits = [Edit(path=path, kind="insert", new=new, line=whole(arguments.get("insert_line")))]
    elif action == "undo_edit" or "edit" in action or "replace" in action or "edit" in name:
        parts = objects(decoded(arguments.get("edits"))) or [arguments]
        call.edits = [edit for part in parts if (edit := _replacement(part, path))]
        if not call.edits and content is not None:
            call.edits = [Edit(path=path, kind="replace", new=text(content))]


def _replacement(arguments: Row, path: str) -> Edit | None:
    old, new = first(arguments, *OLD), first(arguments, *NEW)
    return (
        None if old is None and new is None else Edit(path=path, kind="replace", old=text(old), new=text(new))
    )


def _check_nesting(arguments: Row) -> None:
    level: list[Any] = [arguments]
    for _ in range(MAX_NESTING):
        level = [
            inner for item in level for inner in (item.values() if isinstance(item, dict) else items(item))
        ]
        if not level:
            return
    raise BadInput(f"a tool's arguments are nested more than {MAX_NESTING} deep")
