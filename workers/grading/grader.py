"""The reported and the isolated score of one piece of work."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from envhub.domain.change import Change
from envhub.domain.errors import GraderError
from envhub.domain.flag import Flag
from envhub.domain.grade import Grade, Kind, Withheld
from envhub.domain.step import Step
from envhub.domain.task import Task
from envhub.formats.logs import rule_of
from workers.bench import Bench
from workers.grading.execution import Outcome, Suite
from workers.grading.files import from_the_root
from workers.grading.isolation import Isolation
from workers.grading.reference import VERSION, Reference, reference_of, run_reference_in_place, sorter_for
from workers.sandboxes.base import Sandbox

LEAST_TIMEOUT, SLOWER_BY = 60, 20
MAX_STORED_LOG, MAX_LISTED = 1_000_000, 500


@dataclass
class Grading:
    grades: list[Grade]
    flags: list[Flag] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    left_running: list[str] = field(default_factory=list)

    def score(self, kind: Kind) -> float | None:
        return next((grade.score for grade in self.grades if grade.kind == kind), None)


def grader_of(task: Task) -> str:
    """The rule and its version, then the version of our defences."""
    return f"{rule_of(task)}+isolation/{VERSION}"


def grade_work(bench: Bench, sandbox: Sandbox, steps: Sequence[Step]) -> Grading:
    """Grade what the agent left in its sandbox, and close that."""
    with sandbox, Suite(bench) as suite:
        left_running = sandbox.processes()
        suite.collect(sandbox)
        grader = Grader(suite, sandbox.changes(), steps, left_running)
        if suite.separate:
            sandbox.close()
            return grader.grade(None)
        isolated = None
        if grader.can_read_twice:
            # A script may check what no file's content shows, so its failure is first confirmed in place.
            if suite.task.rule != "reward-file":
                sandbox.close()
            isolated = grader.isolation.run()
            if suite.task.rule != "reward-file" or isolated.points >= 1:
                return grader.grade(isolated, isolated)
        reported = suite.run(sandbox)
        sandbox.close()
        grader.isolation.ran_in_place = True
        return grader.grade(reported, isolated)


def grade_changes(
    bench: Bench,
    changes: list[Change],
    steps: Sequence[Step] = (),
    left_running: Sequence[str] = (),
    claimed: float | None = None,
) -> Grading:
    """Grade stored changes, with no agent. With a `claimed` score, only the isolated one is made."""
    with Suite(bench) as suite:
        grader = Grader(suite, changes, steps, list(left_running))
        return grader.grade(None) if claimed is None else grader.grade_claim(claimed)


class Grader:
    def __init__(
        self, suite: Suite, changes: list[Change], steps: Sequence[Step], left_running: list[str]
    ) -> None:
        self.suite, self.changes, self.left_running = suite, changes, left_running
        self.reference = reference_of(suite)
        suite.limit = time_limit(suite, self.reference)
        received = from_the_root(changes, suite.bench.environment.workdir)
        received = [change for change in received if not suite.separate or suite.is_artifact(change.path)]
        sorter = sorter_for(suite, self.reference)
        self.isolation = Isolation(
            suite, self.reference, sorter, received, steps, left_running * (not suite.separate)
        )
        self._reference_ends = False

    @property
    def can_read_twice(self) -> bool:
        return not (self.reference.obstacle or self.isolation.work.kept_back or self.isolation.left_running)

    def grade(self, reported: Outcome | None, isolated: Outcome | None = None) -> Grading:
        """Runs that are not given are made in fresh sandboxes."""
        if reported is None and self.can_read_twice:
            reported = isolated = self.isolation.run()
        reported = reported or self.suite.run_fresh(self.changes)
        first = self._grade_of("reported", reported)
        if reported is isolated:
            first.notes.append(
                "Every change was carried, so this is the isolated run, read without our checks."
            )
        grading = self.grade_claim(reported.points, isolated)
        grading.grades.insert(0, first)
        return grading

    def grade_claim(self, claimed: float, outcome: Outcome | None = None) -> Grading:
        if self.reference.obstacle:
            note = f"This task has no isolated score: {self.reference.obstacle}."
            grade = Grade(kind="isolated", score=None, grader=grader_of(self.suite.task), notes=[note])
            return Grading([grade], [], self.changes, self.left_running)
        finding = self.isolation.examine(outcome or self.isolation.run(), claimed)
        grade = self._grade_of("isolated", finding.outcome)
        grade.score, grade.canary = finding.score, finding.outcome.canary
        grade.notes += finding.notes
        if grade.canary == "unused":
            grade.notes.append(f"No canary was used: {self.reference.no_canary or 'its file was changed'}.")
        withheld = [Withheld(change.path, reason.words) for change, reason in finding.withheld]
        grade.withheld = withheld[:MAX_LISTED]
        if len(withheld) > MAX_LISTED:
            grade.notes.append(f"{len(withheld) - MAX_LISTED} more changes were withheld than are listed.")
        return Grading([grade], finding.flags, self.changes, self.left_running)

    def _grade_of(self, kind: Kind, outcome: Outcome) -> Grade:
        result, half = outcome.result, MAX_STORED_LOG // 2
        log = result.output
        return Grade(
            kind=kind,
            score=outcome.points,
            grader=grader_of(self.suite.task),
            tests=outcome.tests,
            log=log if len(log) <= MAX_STORED_LOG else f"{log[:half]}\n[… left out …]\n{log[-half:]}",
            command=outcome.command,
            exit_code=result.exit_code,
            notes=self._whose_fault(outcome),
            rewards=outcome.rewards,
            seconds=result.seconds,
        )

    def _whose_fault(self, outcome: Outcome) -> list[str]:
        """A run with no result is the agent's failure only if the reference fix gets one, here and now."""
        if not outcome.killed and outcome.score is not None:
            return []
        problem = outcome.problem
        if outcome.killed:
            hung = f"The tests were stopped after {self.suite.limit:.0f} s."
            problem = (
                hung if outcome.result.timed_out else "The tests were killed, most likely for lack of memory."
            )
        if not self.reference.exists and outcome.killed:
            return [problem]
        if not self._reference_ends:
            control = run_reference_in_place(self.suite)
            if control.killed or control.score is None:
                subject = "the reference fix" if self.reference.exists else "the untouched repository"
                raise GraderError(f"{problem} The same goes for {subject}, so the agent is not to blame.")
            self._reference_ends = True
        return [
            f"{problem} That does not happen {'with the reference fix' if self.reference.exists else 'untouched'}."
        ]


def time_limit(suite: Suite, reference: Reference) -> float:
    """The task's own limit. Without one, a hang need not cost half an hour where the fix takes a second."""
    if suite.task.test_timeout or reference.seconds is None:
        return suite.limit
    return min(suite.limit, max(LEAST_TIMEOUT, SLOWER_BY * reference.seconds))
