import difflib
from collections.abc import Iterable
from itertools import takewhile
from typing import Literal

from envhub.domain.blobs import Blobs
from envhub.domain.value import FrozenValue, Value

REGULAR, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000
MAX_DIFFED_BYTES = 2_000_000
MAX_DIFF_WORK = 3_000_000


class FileState(FrozenValue, frozen=True):
    """A file at one moment, with git's modes. A link's content is its target.

    `stored` is false where the content is not in the blob store: too large, or not a plain file.
    """

    digest: str
    mode: int = REGULAR
    size: int = 0
    stored: bool = True


class Change(Value, kw_only=True):
    """What happened to one file. `path` is relative to the repository, or absolute outside it.

    An observed change has both states and their content in the blob store. One inferred from a
    transcript has only the diff that the transcript proves, and `text` if it proves the whole file.
    """

    path: str
    kind: Literal["added", "modified", "deleted"]
    before: FileState | None = None
    after: FileState | None = None
    diff: str = ""
    binary: bool = False
    inferred: bool = False
    text: str | None = None

    @property
    def outside(self) -> bool:
        return self.path.startswith("/")


def change_between(
    path: str, before: FileState | None, after: FileState | None, blobs: Blobs, most: int = MAX_DIFFED_BYTES
) -> Change:
    """An observed change. It has no diff where a side is binary, not stored, or over `most` bytes."""
    kind: Literal["added", "modified", "deleted"] = (
        "modified" if before and after else "added" if after else "deleted"
    )
    change = Change(path=path, kind=kind, before=before, after=after)
    if all(state.stored and state.size <= most for state in (before, after) if state):
        try:
            old, new = (blobs.get(state.digest).decode() if state else None for state in (before, after))
        except UnicodeDecodeError:
            old = new = "\0"
        change.binary = "\0" in (old or "") or "\0" in (new or "")
        change.diff = "" if change.binary else unified_diff(path.lstrip("/"), old, new)
    return change


def unified_diff(path: str, before: str | None, after: str | None) -> str:
    """A diff that `git apply` accepts. None stands for a file that does not exist."""
    old, new = split_lines(before or ""), split_lines(after or "")
    if old == new:
        return ""
    end = "\t\n" if " " in path else "\n"
    lines = [
        "--- /dev/null\n" if before is None else f"--- {_quoted(f'a/{path}')}{end}",
        "+++ /dev/null\n" if after is None else f"+++ {_quoted(f'b/{path}')}{end}",
    ]
    for hunk in _Matcher(None, old, new).get_grouped_opcodes():
        lines.append(f"@@ -{_span(hunk[0][1], hunk[-1][2])} +{_span(hunk[0][3], hunk[-1][4])} @@\n")
        for tag, old_start, old_end, new_start, new_end in hunk:
            lines += [f"{' ' if tag == 'equal' else '-'}{line}" for line in old[old_start:old_end]]
            lines += [f"+{line}" for line in new[new_start:new_end] if tag != "equal"]
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


class _Matcher(difflib.SequenceMatcher):
    """difflib can take minutes over a large file. This one bounds its search, at some cost in brevity."""

    a: list[str]
    b: list[str]
    b2j: dict[str, list[int]]
    work = 0

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        old, new = self.a[alo:ahi], self.b[blo:bhi]
        if head := _common(old, new):
            return difflib.Match(alo, blo, head)
        if tail := _common(reversed(old), reversed(new)):
            return difflib.Match(alo + len(old) - tail, blo + len(new) - tail, tail)
        if self.work <= MAX_DIFF_WORK:
            self.work += sum(1 + len(self.b2j.get(line, ())) for line in old)
        return (
            super().find_longest_match(alo, ahi, blo, bhi)
            if self.work <= MAX_DIFF_WORK
            else difflib.Match(alo, blo, 0)
        )


def _common(old: Iterable[str], new: Iterable[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _quoted(name: str) -> str:
    """As git quotes a name that would otherwise break the header."""
    escaped = name.translate(
        {ord("\\"): "\\\\", ord('"'): '\\"', **{code: f"\\{code:03o}" for code in range(32)}}
    )
    return name if escaped == name else f'"{escaped}"'


def split_lines(text: str) -> list[str]:
    """Split as git does: str.splitlines also breaks at form feeds and lone carriage returns."""
    *whole, rest = text.split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])


def last_states(changes: Iterable[Change]) -> dict[str, tuple[FileState | None, FileState | None]]:
    """Fold observed changes, in order, into each path's first and last state; undone ones drop out."""
    states: dict[str, tuple[FileState | None, FileState | None]] = {}
    for change in changes:
        first = states[change.path][0] if change.path in states else change.before
        states[change.path] = (first, change.after)
    return {path: pair for path, pair in states.items() if pair[0] != pair[1]}
