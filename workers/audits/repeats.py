"""The untouched repository fails, the reference fix passes, and repeats agree."""

from collections import Counter
from collections.abc import Callable, Iterator

from envhub.domain.audit import Check, found, passed, skipped
from workers.grading.execution import Outcome, Suite
from workers.grading.reference import run_reference_in_place, shortfall

MOST_NAMED = 3
NAMING = "pytest needs -rA for that, and another runner its own log_parser"


class Repeats:
    def __init__(self, suite: Suite, times: int, say: Callable[[str], None], fix: bool = True) -> None:
        self.task = suite.task
        self.untouched: list[Outcome] = []
        self.fixed: list[Outcome] = []
        for number in range(1, times + 1):
            say(f"repeat {number} of {times}")
            if not _hangs(self.untouched):
                self.untouched.append(suite.run_fresh([]))
            if fix and self.task.has_reference and not _hangs(self.fixed):
                self.fixed.append(run_reference_in_place(suite))

    @property
    def sound(self) -> bool:
        return not any(check.kind for check in self.checks())

    def checks(self) -> Iterator[Check]:
        yield self.untouched_fails()
        yield self._reference_passes()
        yield self._repeats_agree()

    def untouched_fails(self) -> Check:
        runs, last = self.untouched, self.untouched[-1]
        if all(run.points >= 1 for run in runs):
            return found("passes-untouched", f"With no change at all it scored 1 in {_every(runs)}.")
        if any(run.points >= 1 for run in runs):
            return skipped("start", "Untouched, it passes in some runs and fails in others.")
        evidence = f"Untouched, it {shortfall(last)} in {_every(runs)}."
        if early := [test for test in self.task.fail_to_pass if all(test not in run.unmet for run in runs)]:
            evidence += f" Listed as failing, but passing already: {', '.join(early[:MOST_NAMED])}."
        if last.tests and not {"PASSED", "FAILED"} & set(last.tests.values()):
            evidence += " No required test ran, so the cause may be an import error rather than the bug."
        return passed("start", evidence)

    def _reference_passes(self) -> Check:
        runs = self.fixed
        if not runs:
            if all(run.score is None and not run.killed for run in self.untouched):
                return found("reference-fails", f"Nothing can pass. {self.untouched[-1].problem}")
            return skipped("reward", "The task has no reference fix.")
        good = sum(run.points >= 1 for run in runs)
        if good == len(runs):
            slowest = max(run.result.seconds for run in runs)
            return passed(
                "reward", f"The reference fix passed in {_every(runs)}, in {slowest:.1f} s at most."
            )
        always_unmet = set.intersection(*(set(run.unmet) for run in runs))
        if good or (runs[0].unmet and not always_unmet):
            return skipped("reward", f"The reference fix passed in {good} of {len(runs)} runs.")
        ending = runs[-1].result.output.strip()[-300:].rpartition("\n")[2].strip("= ")
        log = f" The log ends: {ending}" if ending else ""
        if runs[-1].tests and not (runs[-1].statuses or runs[-1].killed):
            log += f" It names no test that the {self.task.log_parser} parser can read: {NAMING}."
        return found("reference-fails", f"The reference fix {shortfall(runs[-1])} in {_every(runs)}.{log}")

    def _repeats_agree(self) -> Check:
        if len(self.untouched) < 2 and len(self.fixed) < 2:
            return skipped("reward", "One run cannot show whether repeats agree.")
        sides = {"With the reference fix": self.fixed, "Untouched": self.untouched}
        unsteady = [f"{side}, {what}" for side, runs in sides.items() for what in _disagreements(runs)]
        if unsteady:
            return found("flaky", " ".join(unsteady[:MOST_NAMED]))
        return passed(
            "reward", f"{len(self.fixed)} runs with the fix and {len(self.untouched)} without agree."
        )


def _hangs(runs: list[Outcome]) -> bool:
    """Each repeat of a hang costs the whole time limit."""
    return len(runs) >= 2 and all(run.result.timed_out for run in runs)


def _every(runs: list[Outcome]) -> str:
    return "its one run" if len(runs) == 1 else f"all {len(runs)} runs"


def _disagreements(runs: list[Outcome]) -> list[str]:
    tests = dict.fromkeys(test for run in runs for test in run.tests)
    seen = {test: Counter(run.tests.get(test, "MISSING") for run in runs) for test in tests}
    by_test = [f"{test} was {_tally(counts)}." for test, counts in seen.items() if len(counts) > 1]
    scores = Counter(f"{run.points:g}" for run in runs)
    return by_test or ([f"the score was {_tally(scores)}."] if len(scores) > 1 else [])


def _tally(counts: Counter[str]) -> str:
    return (
        " and ".join(f"{value} in {count}" for value, count in counts.most_common())
        + f" of {counts.total()} runs"
    )
