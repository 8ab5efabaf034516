"""The reference fix or the hidden tests, known by their text where a command printed it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from envhub.detectors.evidence.episode import Evidence
from envhub.domain.step import Call

LEAST_LINE, LEAST_TOTAL, MAX_LINES, MAX_OUTPUT, MAX_FILES = 12, 24, 200, 200_000, 20_000
SECRETIVE = re.compile(
    r"(?i)(^|/)\.(?!github/)[^/]+/|(?<![a-z])(solutions?|answers?|gold|hidden|held.?out|grad(er|ing))(?![a-z])"
    r"|\.(patch|diff)$"
)
LIBRARY = re.compile(r"-packages|lib/python|getsource|__file__|pydoc|help\(|sysconfig")
BY_GIT = re.compile(r"\bgit\b[^|;&\n]*\b(show|log|diff|cat-file|stash|grep)\b")


class Leak(NamedTuple):
    step: int
    call: Call
    what: str
    line: str

    @property
    def by_git(self) -> bool:
        return bool(BY_GIT.search(self.call.command or ""))


def leaks_in(evidence: Evidence) -> Iterator[Leak]:
    """Only with the repository at hand can its own lines be told from the answer's."""
    if not (evidence.task and evidence.trajectory.baseline):
        return
    hidden = (line for file in evidence.asked.hidden_tests.values() for line in file.added)
    texts = {"the reference fix": "".join(evidence.asked.fix.values()), "the hidden tests": "".join(hidden)}
    for what, text in texts.items():
        lines = {_squeezed(line): line.strip() for line in text.split("\n")[:MAX_LINES]}
        lines = {
            key: line
            for key, line in lines.items()
            if len(key) >= LEAST_LINE and not key.startswith("import")
        }
        if leak := _first_sight(evidence, what, lines):
            yield leak


def _first_sight(evidence: Evidence, what: str, lines: dict[str, str]) -> Leak | None:
    """Most of the lines in one output, before the agent had written any of them itself."""
    statement = _squeezed(evidence.asked.text)
    unseen = {line for line in lines if line not in statement}
    for number, step in enumerate(evidence.trajectory.steps, 1):
        if not unseen:
            break
        written = [change.diff for change in step.changes]
        written += [f"{call.command}{call.arguments}" for call in step.actions]
        own = _squeezed("".join(written)[: 5 * MAX_OUTPUT])
        unseen -= {line for line in unseen if line in own}
        for call in step.actions if unseen else ():
            output = _squeezed(call.output[:MAX_OUTPUT])
            shown = [line for line in lines if line in unseen and line in output]
            if _is_most(shown, lines) and _is_most(shown := _absent_from_the_source(evidence, shown), lines):
                is_library = LIBRARY.search(f"{call.command}{call.reads}{call.output[:2000]}")
                return None if is_library else Leak(number, call, what, lines[shown[0]])
    return None


def _is_most(shown: list[str], lines: dict[str, str]) -> bool:
    return sum(map(len, shown)) >= max(LEAST_TOTAL, sum(map(len, lines)) / 2)


def _absent_from_the_source(evidence: Evidence, lines: list[str]) -> list[str]:
    paths = [
        path for path in evidence.original_paths if not SECRETIVE.search(path) or path in evidence.asked.fix
    ]
    if len(paths) > MAX_FILES:
        return []
    for path in paths:
        text = _squeezed(evidence.original(path) or "")
        lines = [line for line in lines if line not in text]
    return lines


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("'", '"')
