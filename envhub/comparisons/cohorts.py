"""Which runs belong together. Nothing here ranks across cohorts."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import QuerySet

from envhub.comparisons.comparing import MOST_RUNS, Comparison, check_score, measure
from envhub.comparisons.gate import Refusal, admit, setup_mismatches, setup_of
from envhub.comparisons.tallies import Tally, tally_of
from envhub.domain.setup import cohort_key
from envhub.runs.models import Run


@dataclass
class Group:
    """The runs of one cohort on one taskset, or on none that is attached."""

    key: str
    taskset: str
    runs: list[Run]


@dataclass
class Leaderboard:
    anchor: Run  # the run whose tasks the board is on
    comparison: Comparison | None
    unranked: list[tuple[Run, str]]


def groups() -> list[Group]:
    """Newest first, and last those whose setup is incomplete."""
    found: dict[tuple[str, str], Group] = {}
    for run in _runs().order_by("-pk"):
        key = cohort_key(setup_of(run))
        taskset = run.version.taskset.name if run.version and key else ""
        found.setdefault((key, taskset), Group(key, taskset, [])).runs.append(run)
    return sorted(found.values(), key=lambda group: (not group.key, len(group.runs) < 2))


def partners_of(run: Run) -> list[Run]:
    """Runs under the same setup that have a task in common with it, newest first."""
    if not cohort_key(setup_of(run)):
        return []
    # The stored key only narrows the search. The gate's own rule decides.
    alike = _runs().filter(cohort=run.cohort).exclude(pk=run.pk).order_by("-pk")
    return [other for other in alike if not setup_mismatches(run, other) and _overlap(run, other)]


def leaderboard(run: Run, *, on_its_tasks: bool = False, score: str = "audited") -> Leaderboard:
    """Ranks the runs that cover a whole set of tasks: the run's own, or else the commonest around it."""
    check_score(score)
    runs = [run, *partners_of(run)]
    unranked = [(old, f"only the newest {MOST_RUNS} runs are ranked") for old in runs[MOST_RUNS:]]
    tallies = {member.pk: tally_of(member) for member in runs[:MOST_RUNS]}
    anchor = run if on_its_tasks else _commonest(list(tallies.values()))

    def load(member: Run) -> Tally:
        return tallies[member.pk]

    # Against itself, so that a run whose setup is unknown is refused even a board of one.
    own = admit([anchor, anchor], load)
    if isinstance(own, Refusal):
        return Leaderboard(anchor, None, unranked)
    ranked = [anchor]
    for other in (member for member in runs[:MOST_RUNS] if member != anchor):
        paired = admit([anchor, other], load)
        if isinstance(paired, Refusal):
            unranked.append((other, f"{paired.mismatches[0].field}: {paired.mismatches[0].b}"))
        elif paired.shared < own.shared:
            unranked.append((other, f"has {paired.shared:,} of these {own.shared:,} tasks"))
        else:
            ranked.append(other)
    together = admit(ranked, load)
    if isinstance(together, Refusal):
        return Leaderboard(anchor, None, unranked)
    return Leaderboard(anchor, measure(together, score, best_first=True), unranked)


def _runs() -> QuerySet[Run]:
    return Run.objects.select_related("version__taskset").defer("options", "system_prompt")


def _overlap(run: Run, other: Run) -> bool:
    if run.version_id and run.version_id == other.version_id and (run.covers_version or other.covers_version):
        return True
    if other.episodes.filter(task_id__in=run.episodes.values("task_id")).exists():
        return True
    return other.episodes.filter(
        task_hash__in=run.episodes.exclude(task_hash="").values("task_hash")
    ).exists()


def _commonest(tallies: list[Tally]) -> Run:
    graded = [tally for tally in tallies if tally.scored["audited"]] or tallies
    sets = [frozenset(task.task_hash or task.task_id for task in tally.tasks) for tally in graded]
    times = Counter(sets)
    return graded[max(range(len(graded)), key=lambda at: (times[sets[at]], len(sets[at])))].run
