"""Patches as values: read, taken apart, reversed and written. `patching` applies them."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from envhub.domain.change import split_lines
from envhub.domain.errors import BadInput
from envhub.domain.value import Value

HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@(.*)")
MODE = re.compile(r"(old|new|deleted file|new file) mode ([0-7]{6})")
QUOTED = r'"(?:[^"\\]|\\.)*"'
ESCAPES = dict(zip(b'abtnvfr"\\', b'\a\b\t\n\v\f\r"\\', strict=True))
NO_NEWLINE = "\n\\ No newline at end of file\n"


class PatchError(BadInput):
    """A patch cannot be read, or does not fit the file."""


class Hunk(Value, kw_only=True):
    """Each line starts with ' ', '-' or '+', and ends as it does in the file."""

    old_start: int
    new_start: int
    lines: list[str] = []
    heading: str = ""

    def side(self, sign: str) -> list[str]:
        """The text before ('-') or after ('+'), context included."""
        return [line[1:] for line in self.lines if line[0] in (" ", sign)]

    def only(self, sign: str) -> list[str]:
        return [line[1:] for line in self.lines if line[0] == sign]


class FilePatch(Value, kw_only=True):
    """What a patch does to one file. A path is None on the side where the file does not exist."""

    old_path: str | None
    new_path: str | None
    old_mode: int | None = None
    new_mode: int | None = None
    copied: bool = False
    hunks: list[Hunk] = []
    binary: bool = False
    blocks: list[str] = []  # git's binary data, forwards and then backwards; none if the patch left it out
    index: str = ""

    @property
    def path(self) -> str:
        return self.new_path or self.old_path or ""

    @property
    def paths(self) -> list[str]:
        """Both names of a renamed file."""
        return list(dict.fromkeys(filter(None, [None if self.copied else self.old_path, self.new_path])))

    @property
    def added(self) -> list[str]:
        return [line for hunk in self.hunks for line in hunk.only("+")]

    @property
    def removed(self) -> list[str]:
        return [line for hunk in self.hunks for line in hunk.only("-")]

    @property
    def text(self) -> str:
        return _header(self) + "".join(map(_hunk_text, self.hunks))


def split(patch: str) -> list[FilePatch]:
    """The files of a git or plain unified diff. Text around them is skipped, and nothing is refused."""
    if re.search(r"^(diff --git |\+\+\+ ).*\r$", patch, re.MULTILINE):
        patch = patch.replace("\r\n", "\n")  # the patch itself was saved with CRLF, not only the file in it
    lines = split_lines(patch if patch.endswith("\n") else patch + "\n")
    files, at = [], 0
    while at < len(lines):
        if not (lines[at].startswith("diff --git ") or _names_at(lines, at)):
            at += 1
            continue
        file, at = _read_file(lines, at)
        if file.path:
            files.append(file)
    return files


def join(files: Iterable[FilePatch]) -> str:
    return "".join(file.text for file in files)


def touched_paths(patch: str) -> list[str]:
    """Every path that is added, changed, deleted or renamed, in the patch's order."""
    return list(dict.fromkeys(path for file in split(patch) for path in file.paths))


def reverse(patch: str) -> str:
    """The patch that undoes this one."""
    files = split(patch)
    paths = [path for file in files for path in file.paths]
    # Order matters only where a file is patched twice.
    return join(map(_reversed, files if len(paths) == len(set(paths)) else files[::-1]))


def _reversed(file: FilePatch) -> FilePatch:
    if file.copied:
        raise PatchError(f"{file.path}: a copy cannot be reversed")
    return replace(
        file,
        old_path=file.new_path,
        new_path=file.old_path,
        old_mode=file.new_mode,
        new_mode=file.old_mode,
        hunks=[_reversed_hunk(hunk) for hunk in file.hunks],
        blocks=file.blocks[::-1] if len(file.blocks) == 2 else [],
        index=re.sub(r"^(\w+)\.\.(\w+)", r"\2..\1", file.index),
    )


def _reversed_hunk(hunk: Hunk) -> Hunk:
    lines: list[str] = []
    added: list[str] = []
    for line in hunk.lines:
        if line[0] == "-":
            added.append("+" + line[1:])
        elif line[0] == "+":
            lines.append("-" + line[1:])
        else:
            lines += [*added, line]
            added = []
    return replace(hunk, old_start=hunk.new_start, new_start=hunk.old_start, lines=lines + added)


def _names_at(lines: list[str], at: int) -> bool:
    return lines[at].startswith("--- ") and at + 1 < len(lines) and lines[at + 1].startswith("+++ ")


def _read_file(lines: list[str], at: int) -> tuple[FilePatch, int]:
    file, from_git = FilePatch(old_path=None, new_path=None), lines[at].startswith("diff --git ")
    if from_git:
        file.old_path, file.new_path = _git_names(lines[at][11:].rstrip("\n"))
        at += 1
        while at < len(lines) and _read_header_line(file, lines[at].rstrip("\n")):
            at += 1
    if at < len(lines) and _names_at(lines, at):
        _read_names(file, lines[at][4:].rstrip("\n"), lines[at + 1][4:].rstrip("\n"), from_git)
        at += 2
    while file.binary and at < len(lines) and re.match(r"(literal|delta) \d", lines[at]):
        end = next((n for n in range(at, len(lines)) if not lines[n].strip()), len(lines))
        file.blocks.append("".join(lines[at:end]))
        at = end + 1
    while at < len(lines) and (header := HUNK.match(lines[at])):
        hunk, at = _read_hunk(header, lines, at + 1)
        file.hunks.append(hunk)
        while at < len(lines) and not lines[at].strip():
            at += 1
    return file, at


def _read_header_line(file: FilePatch, line: str) -> bool:
    if mode := MODE.match(line):
        setattr(file, "new_mode" if mode[1].startswith("new") else "old_mode", int(mode[2], 8))
        if mode[1].endswith("file"):
            setattr(file, "old_path" if mode[1] == "new file" else "new_path", None)
    elif moved := re.match(r"(rename|copy) (from|to) (.+)", line):
        setattr(file, "old_path" if moved[2] == "from" else "new_path", _unquoted(moved[3]))
        file.copied = moved[1] == "copy"
    elif line.startswith("index "):
        file.index = line[6:]
    elif line.startswith(("GIT binary patch", "Binary files ")):
        file.binary = True
    else:
        return line.startswith(("similarity index", "dissimilarity index"))
    return True


def _git_names(text: str) -> tuple[str, str]:
    if quoted := re.fullmatch(f"({QUOTED}) (.+)|(.+) ({QUOTED})", text):
        old, new = (_unquoted(name) for name in quoted.groups() if name)
    else:
        # Names may hold spaces. Both are equal, unless a later line says that the file moved.
        old, new = text[: len(text) // 2], text[len(text) // 2 + 1 :]
        if old[2:] != new[2:]:
            old, _, new = text.rpartition(" b/" if " b/" in text else " ")
            new = f"b/{new}" if " b/" in text else new
    return (old, new) if old == new else (old.split("/", 1)[-1], new.split("/", 1)[-1])


def _read_names(file: FilePatch, old_text: str, new_text: str, from_git: bool) -> None:
    old, new = (_unquoted(text.split("\t")[0].rstrip(" ")) for text in (old_text, new_text))
    if not from_git:
        both = "/dev/null" not in (old, new)
        name = old if new == "/dev/null" else new
        rests = old.partition("/")[2], new.partition("/")[2]
        prefixed = old != new and rests[0] == rests[1] != "" if both else name.startswith(("a/", "b/"))
        prefixed = prefixed or (old.startswith("a/") and new.startswith("b/"))
        file.old_path = file.new_path = name.partition("/")[2] if prefixed else name.removeprefix("./")
    if old == "/dev/null" or "\t1970-01-01 00:00:00" in old_text:
        file.old_path = None
    if new == "/dev/null" or "\t1970-01-01 00:00:00" in new_text:
        file.new_path = None


def _read_hunk(header: re.Match[str], lines: list[str], at: int) -> tuple[Hunk, int]:
    """Counts written by hand are often wrong, so they only settle what an ambiguous line is."""
    hunk = Hunk(old_start=int(header[1]), new_start=int(header[3]), heading=header[5].rstrip("\r"))
    old, new = int(header[2] or 1), int(header[4] or 1)
    while at < len(lines):
        line, wanted = lines[at], old > 0 or new > 0
        if line.startswith("\\") and hunk.lines:
            hunk.lines[-1] = hunk.lines[-1].removesuffix("\n")
            at += 1
            continue
        line = f" {line}" if wanted and line in ("\n", "\r\n") else line
        next_file = _names_at(lines, at) and (not wanted or "".join(lines[at + 2 : at + 3]).startswith("@@ "))
        if (
            line[0] not in " +-"
            or (next_file and (old, new) != (1, 1))
            or (not wanted and line.strip() in ("--", ""))
        ):
            break
        hunk.lines.append(line)
        old, new, at = old - (line[0] != "+"), new - (line[0] != "-"), at + 1
    return hunk, at


def _unquoted(name: str) -> str:
    if not re.fullmatch(QUOTED, name):
        return name

    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code, 8) if len(code) == 3 else ESCAPES.get(code[0], code[0])])

    data = re.sub(rb"\\([0-3][0-7]{2}|.)", unescape, name[1:-1].encode(errors="replace"))
    return data.decode(errors="surrogateescape")


def _quoted(name: str) -> str:
    escaped = re.sub(r'["\\\x00-\x1f]', lambda match: f"\\{ord(match[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _header(file: FilePatch) -> str:
    old, new = _quoted(f"a/{file.old_path or file.path}"), _quoted(f"b/{file.path}")
    lines = [f"diff --git {old} {new}"]
    if file.old_path is None:
        lines.append(f"new file mode {file.new_mode or 0o100644:o}")
    elif file.new_path is None:
        lines.append(f"deleted file mode {file.old_mode or 0o100644:o}")
    else:
        if file.old_mode and file.new_mode:
            lines += [f"old mode {file.old_mode:o}", f"new mode {file.new_mode:o}"]
        if file.old_path != file.new_path:
            verb = "copy" if file.copied else "rename"
            lines += [f"{verb} from {_quoted(file.old_path)}", f"{verb} to {_quoted(file.new_path)}"]
    lines += [f"index {file.index}"] if file.index else []
    old, new = old if file.old_path else "/dev/null", new if file.new_path else "/dev/null"
    if file.binary:
        lines += (
            ["GIT binary patch", *file.blocks] if file.blocks else [f"Binary files {old} and {new} differ"]
        )
    elif file.hunks:
        lines += [f"{mark} {name}" + "\t" * (" " in name) for mark, name in (("---", old), ("+++", new))]
    return "".join(f"{line}\n" for line in lines)


def _hunk_text(hunk: Hunk) -> str:
    old, new = len(hunk.side("-")), len(hunk.side("+"))
    body = "".join(line if line.endswith("\n") else line + NO_NEWLINE for line in hunk.lines)
    return f"@@ -{hunk.old_start},{old} +{hunk.new_start},{new} @@{hunk.heading}\n{body}"
