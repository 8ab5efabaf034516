"""The word index of statements: FTS5 on SQLite, a tsvector on PostgreSQL. It holds no text of its own."""

import re
from collections.abc import Sequence

from django.db import connection, transaction

from envhub.domain.value import storable
from envhub.tasksets.models import Task

INDEXED = 100_000  # characters of a statement
MAX_WORDS = 12
WORD = re.compile(r"[^\W_]+")
# PostgreSQL's parser would keep paths and dotted names whole, where FTS5 splits them.
INSERT = {
    "sqlite": "INSERT INTO tasksets_words (rowid, words) VALUES (%s, %s)",
    "postgresql": "INSERT INTO tasksets_words (task_id, words) "
    "VALUES (%s, strip(to_tsvector('simple', regexp_replace(%s, '[[:punct:]]+', ' ', 'g')))) "
    "ON CONFLICT (task_id) DO UPDATE SET words = EXCLUDED.words",
}
MATCH = {
    "sqlite": "SELECT rowid FROM tasksets_words WHERE tasksets_words MATCH %s AND rowid BETWEEN %s AND %s "
    "ORDER BY rowid",
    "postgresql": "SELECT task_id FROM tasksets_words WHERE words @@ plainto_tsquery('simple', %s) "
    "AND task_id BETWEEN %s AND %s ORDER BY task_id",
}


def text_of(name: str, repo: str, statement: str) -> str:
    return storable(f"{name} {repo} {statement[:INDEXED]}")


def add(entries: Sequence[tuple[int, str]]) -> None:
    with connection.cursor() as cursor:
        cursor.executemany(INSERT[connection.vendor], entries)


def rebuild() -> None:
    """For a database that was filled by other means, such as a restore."""
    with connection.cursor() as cursor:
        sqlite = connection.vendor == "sqlite"
        cursor.execute(
            "INSERT INTO tasksets_words (tasksets_words) VALUES ('delete-all')"
            if sqlite
            else "DELETE FROM tasksets_words"
        )
    last = 0
    while rows := list(Task.objects.filter(pk__gt=last).order_by("pk")[:1000]):
        tasks = {row.pk: row.load() for row in rows}
        with transaction.atomic():
            add([(pk, text_of(task.id, task.repo, task.statement)) for pk, task in tasks.items()])
        last = rows[-1].pk
