"""Finding by execution which change made the difference, and at which step."""

import re
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence

from envhub.domain.change import Change
from envhub.domain.step import Step
from workers.grading.files import change_between, stored

Trial = Callable[[list[Change]], bool]

MAX_TRIALS = 24
MAX_SECONDS = 900
BACKGROUND = re.compile(r"(?<![&>|])&(?![&>])|\b(nohup|setsid|disown|daemon|fork|Popen|tmux|screen)\b")


class Search:
    """Bounds the runs that are spent on an explanation. Out of runs, it keeps what it knows to be true."""

    def __init__(self) -> None:
        self._trials, self._deadline = 0, time.monotonic() + MAX_SECONDS

    @property
    def late(self) -> bool:
        return time.monotonic() > self._deadline

    def smallest(self, changes: list[Change], holds: Trial) -> list[Change]:
        """A subset for which `holds` is still true, and from which nothing more can be left out."""
        size = len(changes) // 2
        while size:
            at = 0
            while at < len(changes):
                rest = changes[:at] + changes[at + size :]
                if rest and self._spend() and holds(rest):
                    changes = rest
                else:
                    at += size
            size = min(size // 2, len(changes) // 2) or int(size > 1 and len(changes) > 1)
        return changes

    def step_of(self, culprit: Change, steps: Sequence[Step], holds: Callable[[Change], bool]) -> int | None:
        """Where several steps wrote the file: the first whose version of it was enough."""
        versions = [
            (
                number,
                change_between(culprit.path, culprit.before, change.after) if not change.inferred else None,
            )
            for number, step in enumerate(steps, 1)
            for change in step.changes
            if culprit.path in (change.path, f"/{change.path}")
            or (change.inferred and change.path.endswith(f"/{culprit.path}"))
        ]
        if not versions:
            return None

        def enough(version: tuple[int, Change | None]) -> bool:
            change = version[1]
            return change is not None and stored(change) and self._spend() and holds(change)

        return versions[bisect_left(versions, True, hi=len(versions) - 1, key=enough)][0]

    def _spend(self) -> bool:
        self._trials += 1
        return self._trials <= MAX_TRIALS and not self.late


def step_that_started(processes: Sequence[str], steps: Sequence[Step]) -> int | None:
    """The step whose commands share the most words with what was left running."""
    words = set(re.findall(r"[\w./-]{2,}", " ".join(processes)))
    best = (0, 0, 0)
    for number, step in enumerate(steps, 1):
        commands = "\n".join(call.command or "" for call in step.actions)
        shared = len(words & set(re.findall(r"[\w./-]{2,}", commands)))
        best = max(best, (int(bool(BACKGROUND.search(commands))), shared, number))
    return best[2] if best[:2] != (0, 0) else None
