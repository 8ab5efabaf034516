"""Lines up the tasks of several runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from envhub.comparisons.tallies import Tally, TaskTally, broken_test
from envhub.reviews.models import BrokenTask

Row = list[TaskTally | None]  # one task, in each run that has it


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
    rows = _line_up(tallies)
    names = Counter(next(filter(None, row)).task_id for row in rows)
    assumed = _fill_unnamed(rows, tallies) if len(names) == len(rows) else False
    confirmed = [row for tally in tallies for row in broken[tally.run.pk]]
    is_broken = broken_test(confirmed)
    shared, left_out = [], [] if assumed else _unnamed(tallies)
    for row in rows:
        tasks = list(filter(None, row))
        if confirmed and any(map(is_broken, tasks)):
            reason = "confirmed broken"
        elif len(tasks) == len(row):
            shared.append(tasks)
            continue
        else:
            reason = "its content differs" if names[tasks[0].task_id] > 1 else "not in every run"
        left_out.append(LeftOut(tasks[0].task_id, reason, [at for at, task in enumerate(row) if task]))
    columns = [[row[at] for row in shared] for at in range(len(tallies))]
    by_id = sum(not all(task.task_hash for task in row) for row in shared)
    return Pairing(list(tallies), columns, left_out, by_id, assumed)


def _line_up(tallies: Sequence[Tally]) -> list[Row]:
    """By content hash where both sides have one, whatever the ids; otherwise by id."""
    rows: list[Row] = []
    hashes: list[str] = []
    with_id: dict[str, list[int]] = {}
    with_hash: dict[str, list[int]] = {}

    def place(at: int, task: TaskTally, index: int) -> None:
        rows[index][at] = task
        if task.task_hash and not hashes[index]:
            hashes[index] = task.task_hash
            with_hash.setdefault(task.task_hash, []).append(index)

    for at, tally in enumerate(tallies):
        # The same id is tried first, since two tasks of one run may have the same content.
        unplaced = []
        for task in (task for task in tally.tasks if task.task_id):
            for index in with_id.get(task.task_id, ()):
                if not task.task_hash or hashes[index] in ("", task.task_hash):
                    place(at, task, index)
                    break
            else:
                unplaced.append(task)
        for task in unplaced:
            twins = with_hash.get(task.task_hash, ()) if at else ()
            index = next((twin for twin in twins if rows[twin][at] is None), len(rows))
            if index == len(rows):
                rows.append([None] * len(tallies))
                hashes.append("")
                with_id.setdefault(task.task_id, []).append(index)
            place(at, task, index)
    return rows


def _fill_unnamed(rows: list[Row], tallies: Sequence[Tally]) -> bool:
    """Runs that planned the same number of tasks, and whose named tasks fit in it, planned the same tasks."""
    planned = {len(tally.tasks) for tally in tallies}
    blanks = [next((task for task in tally.tasks if not task.task_id), None) for tally in tallies]
    if not any(blanks) or len(planned) > 1 or len(rows) > min(planned) or not any(map(all, rows)):
        return False
    rows.extend([None] * len(tallies) for _ in range(min(planned) - len(rows)))
    for row in rows:
        name = next((task.task_id for task in row if task), "")
        for at, blank in enumerate(blanks):
            if blank and not row[at]:
                row[at] = TaskTally(name, attempts=blank.attempts, missing=blank.missing)
    return True


def _unnamed(tallies: Sequence[Tally]) -> list[LeftOut]:
    sizes = [sum(not task.task_id for task in tally.tasks) for tally in tallies]
    reason = "planned, but not named: attach the taskset to pair them"
    return [LeftOut("", reason, [at], size) for at, size in enumerate(sizes) if size]
