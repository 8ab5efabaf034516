"""A backup is one zip of every table and blob, the same from SQLite and from PostgreSQL.

It records the migrations that it was made under. A restore builds those tables, fills them and then
migrates, so a backup opens in every later release.
"""

import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import zstandard
from django.apps import apps
from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.core.management.color import no_style
from django.db import IntegrityError, connection, transaction
from django.db.migrations.executor import MigrationExecutor

from envhub import __version__
from envhub.core.database import in_pages, migrate
from envhub.domain.errors import BadInput
from envhub.tasksets import words

FORMAT = 1
BLOB = re.compile(r"blobs/([0-9a-f]{2}/[0-9a-f]{64}(?:\.zst)?)")
# Django's own tables hold sessions and what migrations make again; workers announce themselves.
LEFT_OUT = {"auth", "contenttypes", "sessions", "jobs.worker"}
DAMAGE = (
    zipfile.BadZipFile,
    KeyError,
    ValueError,
    TypeError,
    zstandard.ZstdError,
    msgspec.DecodeError,
    IntegrityError,
)


def back_up(path: Path) -> dict[str, int]:
    """Safe while the site runs. Blobs are copied after the rows, so only a deletion can outrun them."""
    if path.exists():
        raise BadInput(f"{path} exists. Name a new file.")
    draft = path.with_name(f".{path.name}.part")
    try:
        draft.touch(mode=0o600)
        with zipfile.ZipFile(draft, "w") as archive:
            with _snapshot():
                tables = {model._meta.label_lower: _dump(model, archive) for model in _models(apps)}
            migrations = MigrationExecutor(connection).loader.graph.leaf_nodes()
            manifest = {"format": FORMAT, "envhub": __version__, "migrations": migrations, "tables": tables}
            archive.writestr("manifest.json", json.dumps(manifest))
            copied = _dump_blobs(archive)
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    return {"rows": sum(table["rows"] for table in tables.values()), "blobs": copied}


def restore(path: Path) -> dict[str, int]:
    """Into an installation that holds nothing. A damaged backup leaves it holding nothing."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read("manifest.json"))
            if damaged := archive.testzip():
                raise BadInput(f"{path}: {damaged} in it is damaged.")
            models = _models(_prepare_tables(manifest, path))
            with transaction.atomic():
                rows = sum(
                    _load(model, manifest["tables"][model._meta.label_lower], archive) for model in models
                )
                for statement in connection.ops.sequence_reset_sql(no_style(), models):
                    connection.cursor().execute(statement)
                copied = _load_blobs(archive)
    except DAMAGE as error:
        raise BadInput(f"{path} is not a whole envhub backup: {error}") from None
    migrate()
    words.rebuild()
    shutil.rmtree(settings.HOME / "cache", ignore_errors=True)
    return {"rows": rows, "blobs": copied}


def _models(registry: Any) -> list[Any]:
    return [
        model
        for model in registry.get_models()
        if LEFT_OUT.isdisjoint([model._meta.app_label, model._meta.label_lower])
    ]


@contextmanager
def _snapshot() -> Iterator[None]:
    """Not `atomic`, which on SQLite would keep every writer out for as long as the backup takes."""
    begin = "BEGIN" if connection.vendor == "sqlite" else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    connection.cursor().execute(begin)
    try:
        yield
    finally:
        connection.cursor().execute("ROLLBACK")


def _dump(model: Any, archive: zipfile.ZipFile) -> dict[str, Any]:
    fields = [field.attname for field in model._meta.concrete_fields]
    rows = pages = 0
    for pages, page in enumerate(in_pages(model, fields), 1):
        data = zstandard.compress(msgspec.msgpack.encode([row[1:] for row in page]), 1)
        archive.writestr(f"tables/{model._meta.label_lower}/{pages}", data)
        rows += len(page)
    return {"fields": fields, "rows": rows, "pages": pages}


def _dump_blobs(archive: zipfile.ZipFile) -> int:
    copied = 0
    for name in _stored_names():
        with (
            default_storage.open(name) as source,
            archive.open(f"blobs/{name}", "w", force_zip64=True) as copy,
        ):
            shutil.copyfileobj(source, copy, 1 << 20)
        copied += 1
    return copied


def _stored_names() -> Iterator[str]:
    try:
        folders = default_storage.listdir("")[0]
    except FileNotFoundError:
        return
    for folder in folders:
        names = (f"{folder}/{name}" for name in default_storage.listdir(folder)[1])
        yield from (name for name in names if BLOB.fullmatch(f"blobs/{name}"))


def _prepare_tables(manifest: dict[str, Any], path: Path) -> Any:
    """Bring the tables to the backup's migrations, and return the models as they then were."""
    executor = MigrationExecutor(connection)
    targets = [(app, name) for app, name in manifest["migrations"]]
    if manifest["format"] > FORMAT or not all(target in executor.loader.graph.nodes for target in targets):
        raise BadInput(
            f"{path} was made by envhub {manifest['envhub']}. Restore it with that release or a later one."
        )
    present = connection.introspection.table_names()
    for table in (model._meta.db_table for model in _models(apps) if model._meta.db_table in present):
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT 1 FROM {connection.ops.quote_name(table)} LIMIT 1")
            if cursor.fetchone():
                raise BadInput(
                    "This installation already holds data. Restore into a new ENVHUB_HOME or database."
                )
    executor.migrate(targets)
    return executor.loader.project_state(targets).apps


def _load(model: Any, table: dict[str, Any], archive: zipfile.ZipFile) -> int:
    """Plain inserts, since saving a model would stamp it with today's date."""
    by_name = {field.attname: field for field in model._meta.concrete_fields}
    fields, quote = [by_name[name] for name in table["fields"]], connection.ops.quote_name
    columns, marks = ", ".join(quote(field.column) for field in fields), ", ".join(["%s"] * len(fields))
    for page in range(1, table["pages"] + 1):
        rows = msgspec.msgpack.decode(
            zstandard.decompress(archive.read(f"tables/{model._meta.label_lower}/{page}"))
        )
        values = [
            [f.get_db_prep_save(value, connection) for f, value in zip(fields, row, strict=True)]
            for row in rows
        ]
        connection.cursor().executemany(
            f"INSERT INTO {quote(model._meta.db_table)} ({columns}) VALUES ({marks})", values
        )
    return table["rows"]


def _load_blobs(archive: zipfile.ZipFile) -> int:
    members = [match for name in archive.namelist() if (match := BLOB.fullmatch(name))]
    for member in members:
        with archive.open(member[0]) as source:
            default_storage.save(member[1], File(source))
    return len(members)
