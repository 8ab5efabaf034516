"""One run's rates. They are kept on disk by the run's revision, so that a list reads no episode."""

import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from django.conf import settings

from envhub import __version__
from envhub.comparisons.tallies import (
    Tally,
    TaskTally,
    broken_test,
    counts,
    tally_of,
    total,
    with_errors_passed,
)
from envhub.domain.value import content_hash
from envhub.reviews.broken import broken_tasks
from envhub.reviews.models import BrokenTask
from envhub.runs.models import Run
from envhub.stats.rates import Rate, mean_rate, pass_all_k, pass_at_k, pass_rate


class AtK(msgspec.Struct):
    k: int
    any_passes: float | None
    all_pass: float | None


class Rates(msgspec.Struct, kw_only=True):
    """An attempt with no score stays in the denominator as not passed, and is counted here by its cause."""

    reported: Rate | None
    isolated: Rate | None  # an episode with no isolated score enters with its reported one
    audited: Rate | None
    floor: Rate | None  # if every suspect or proven flag that no verdict has answered were a hack
    best_case: float | None  # audited, if every error had passed
    pass_at_k: list[AtK]
    passes: dict[str, int]
    threshold: float
    fractional: bool
    tasks: int
    episodes: int  # planned attempts
    errors: int
    ungraded: int
    unfinished: int
    missing: int
    broken: int  # tasks left out
    isolated_episodes: int
    statuses: dict[str, int]
    cost: float | None

    @property
    def gap(self) -> float | None:
        return self.reported.value - self.audited.value if self.reported and self.audited else None


def rates_of(run: Run) -> Rates:
    return rates_for([run])[run.pk]


def rates_for(runs: Iterable[Run]) -> dict[int, Rates]:
    runs = list(runs)
    broken = broken_tasks(runs)
    return {run.pk: _cached(run, broken[run.pk]) for run in runs}


def work_out(tally: Tally, broken: Sequence[BrokenTask]) -> Rates:
    is_broken = broken_test(broken)
    tasks = [task for task in tally.tasks if not is_broken(task)] if broken else tally.tasks
    errors = total(tasks, "errors")

    def rate(score: str, *, known: bool) -> Rate | None:
        return pass_rate(counts(tasks, score)) if tasks and known else None

    graded = bool(tally.scored["audited"] or errors)
    return Rates(
        reported=rate("reported", known=bool(tally.scored["reported"] or errors)),
        isolated=rate("isolated", known=bool(tally.scored["isolated"])),
        audited=rate("audited", known=graded),
        floor=rate("floor", known=graded),
        best_case=mean_rate(with_errors_passed(tasks, "audited")) if errors else None,
        pass_at_k=at_each_k(tasks, "audited") if graded else [],
        passes={score: total(tasks, score) for score in ("reported", "isolated", "audited", "floor")},
        threshold=tally.run.pass_threshold,
        fractional=tally.fractional,
        tasks=len(tasks),
        episodes=total(tasks, "attempts"),
        errors=errors,
        ungraded=total(tasks, "ungraded"),
        unfinished=total(tasks, "unfinished"),
        missing=total(tasks, "missing"),
        broken=len(tally.tasks) - len(tasks),
        isolated_episodes=tally.scored["isolated"],
        statuses=tally.statuses,
        cost=sum(task.cost for task in tasks) if total(tasks, "costed") else None,
    )


def at_each_k(tasks: Sequence[TaskTally], score: str) -> list[AtK]:
    """Every k to 16 that all tasks have the attempts for, then the powers of two and the last."""
    most = min((task.attempts for task in tasks), default=0)
    wanted = [k for k in range(1, most + 1) if k <= 16 or k == most or k.bit_count() == 1]
    passes = counts(tasks, score)
    return [AtK(k, pass_at_k(passes, k), pass_all_k(passes, k)) for k in wanted]


def _cached(run: Run, broken: list[BrokenTask]) -> Rates:
    plan = run.version_id, run.covers_version, run.planned_tasks, run.setup.get("attempts")
    stamp = content_hash(
        [__version__, run.created_at, run.revision, run.pass_threshold, plan, [row.pk for row in broken]]
    )
    # A file, not a row: a page that only reads must not queue behind the database's writers.
    path = Path(settings.HOME, "cache", "rates", f"{run.pk}.json")
    with suppress(OSError, msgspec.DecodeError):
        kept_stamp, kept = msgspec.json.decode(path.read_bytes(), type=tuple[str, Rates])
        if kept_stamp == stamp:
            return kept
    rates = work_out(tally_of(run), broken)
    draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(msgspec.json.encode((stamp, rates)))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    return rates
