import difflib
from collections.abc import Iterable
from typing import Literal

from envhub.domain.value import Value

REGULAR, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000
MAX_DIFFED_BYTES = 2_000_000


class FileState(Value, frozen=True):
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


def unified_diff(path: str, before: str | None, after: str | None) -> str:
    """A diff that `git apply` accepts. None stands for a file that does not exist."""
    lines = difflib.unified_diff(
        split_lines(before or ""),
        split_lines(after or ""),
        "/dev/null" if before is None else f"a/{path}",
        "/dev/null" if after is None else f"b/{path}",
    )
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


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
