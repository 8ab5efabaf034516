"""Lines up the tasks of several runs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, zip_longest

from envhub.comparisons.tallies import Tally, TaskTally, broken_test
from envhub.reviews.models import BrokenTask

Column = list[TaskTally | None]  # one run's tasks, with a gap for each that only others have


@dataclass
class LeftOut:
    task_id: str
    reason: str
    runs: list[int]  # the positions of the runs that have it
    count: int = 1


@dataclass
class Pairing:
    tallies: list[Tally]
    columns: list[list[TaskTally]]  # for each run, the shared tasks in one order
    left_out: list[LeftOut]
    by_id: int  # shared tasks that were paired without a content hash on every side
    assumed: bool  # tasks that a run counts but does not name were taken to be the other runs'

    @property
    def shared(self) -> int:
        return len(self.columns[0])


def pair(tallies: Sequence[Tally], broken: Mapping[int, list[BrokenTask]]) -> Pairing:
    ids, columns = _line_up(tallies)
    namesakes = Counter(ids)
    assumed = len(namesakes) == len(ids) and _fill_unnamed(ids, columns, tallies)
    confirmed = [row for tally in tallies for row in broken[tally.run.pk]]
    is_broken = broken_test(confirmed)
    kept, left_out = [], [] if assumed else _unnamed(tallies)
    for task_id, row in zip(ids, zip(*columns, strict=True), strict=True):
        reason = ""
        if confirmed and any(map(is_broken, filter(None, row))):
            reason = "confirmed broken"
        elif not all(row):
            reason = "its content differs" if namesakes[task_id] > 1 else "not in every run"
        kept.append(not reason)
        if reason:
            left_out.append(LeftOut(task_id, reason, [at for at, task in enumerate(row) if task]))
    shared = [list(filter(None, compress(column, kept))) for column in columns]
    by_id = {at for column in shared for at, task in enumerate(column) if not task.task_hash}
    return Pairing(list(tallies), shared, left_out, len(by_id), assumed)


def _line_up(tallies: Sequence[Tally]) -> tuple[list[str], list[Column]]:
    """By content hash where both sides have one, whatever the ids; otherwise by id."""
    ids: list[str] = []
    hashes: list[str] = []
    columns: list[Column] = []
    for tally in tallies:
        column, new = _match(tally, ids, hashes)
        hashes = [
            known or (task.task_hash if task else "") for known, task in zip(hashes, column, strict=True)
        ]
        ids += [task.task_id for task in new]
        hashes += [task.task_hash for task in new]
        columns = [*(earlier + [None] * len(new) for earlier in columns), [*column, *new]]
    return ids, columns


def _match(tally: Tally, ids: list[str], hashes: list[str]) -> tuple[Column, list[TaskTally]]:
    """The run's task for each of those seen so far, and its tasks that match none of them."""
    free = {task.task_id: task for task in tally.tasks if task.task_id}
    column: Column = []
    # The same id is tried first, since two tasks of one run may have the same content.
    for task_id, known in zip(ids, hashes, strict=True):
        task = free.get(task_id)
        fits = task and (task.task_hash == known or not task.task_hash or not known)
        column.append(free.pop(task_id) if fits else None)
    gaps = defaultdict(list)
    for at, known in enumerate(hashes):
        if known and not column[at]:
            gaps[known].append(at)
    for task in list(free.values()):
        if twins := gaps.get(task.task_hash):
            column[twins.pop()] = free.pop(task.task_id)
    return column, list(free.values())


def _fill_unnamed(ids: list[str], columns: list[Column], tallies: Sequence[Tally]) -> bool:
    """Runs that planned the same number of tasks, and whose named tasks fit in it, planned the same tasks."""
    planned = {len(tally.tasks) for tally in tallies}
    blanks = [next((task for task in tally.tasks[-1:] if not task.task_id), None) for tally in tallies]
    if not any(blanks) or len(planned) > 1 or len(ids) > min(planned):
        return False
    if not any(map(all, zip(*columns, strict=True))):
        return False
    ids += [""] * (min(planned) - len(ids))
    for column, blank in zip(columns, blanks, strict=True):
        if blank:
            column[:] = [
                task or TaskTally(task_id, attempts=blank.attempts, missing=blank.missing)
                for task_id, task in zip_longest(ids, column)
            ]
    return True


def _unnamed(tallies: Sequence[Tally]) -> list[LeftOut]:
    sizes = [sum(not task.task_id for task in tally.tasks) for tally in tallies]
    reason = "planned, but not named: attach the taskset to pair them"
    return [LeftOut("", reason, [at], size) for at, size in enumerate(sizes) if size]
