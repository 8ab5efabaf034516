"""Tasks of a version by words, split and page, from indexes alone however many there are."""

from dataclasses import dataclass

from django.db.models import QuerySet

from envhub.domain.value import storable
from envhub.tasksets import words
from envhub.tasksets.models import Task, Version

MOST_MATCHES = 1000


@dataclass(frozen=True)
class Found:
    rows: list[Task]
    total: int
    more: bool = False  # a search stopped at MOST_MATCHES


def find_tasks(
    version: Version,
    *,
    query: str = "",
    split: str = "",
    incomplete: bool = False,
    offset: int = 0,
    limit: int = 50,
) -> Found:
    """`query` matches part of an id, or whole words of a task's id, repository and statement."""
    tasks = version.tasks.order_by("pk")
    if split:
        tasks = tasks.filter(split=storable(split))
    if incomplete:
        tasks = tasks.filter(runnable=False)
    if query := storable(query).strip()[:300]:
        matches = _matches(tasks, query)
        ids, total = matches[:MOST_MATCHES][offset : offset + limit], len(matches)
        return Found(_rows(ids), min(total, MOST_MATCHES), more=total > MOST_MATCHES)
    ids = list(tasks.values_list("pk", flat=True)[offset : offset + limit])
    return Found(_rows(ids), tasks.count() if split or incomplete else version.task_count)


def _matches(tasks: QuerySet[Task], query: str) -> list[int]:
    """The task of exactly that id, then those with it in their id, then those with its words."""
    ids = tasks.values_list("pk", flat=True)
    found = [*ids.filter(name=query).order_by(), *ids.filter(name__icontains=query)[: MOST_MATCHES + 1]]
    if len(found) <= MOST_MATCHES:
        found += words.matching(tasks, query, MOST_MATCHES + 1)
    return list(dict.fromkeys(found))


def _rows(ids: list[int]) -> list[Task]:
    rows = Task.objects.in_bulk(ids)
    return [rows[pk] for pk in ids]
