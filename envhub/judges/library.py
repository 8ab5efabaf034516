"""The rubrics that ship, and those that users add."""

import re
from functools import cache
from pathlib import Path

import msgspec
from django.db import IntegrityError, transaction
from msgspec.structs import asdict, replace

from envhub.accounts.models import User
from envhub.domain.errors import BadInput
from envhub.domain.rubric import Rubric
from envhub.domain.value import storable
from envhub.judges import models

MAX_RUBRIC = 50_000  # characters
HEAD = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$", re.S | re.M)
NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")


@cache
def shipped() -> dict[str, Rubric]:
    files = sorted((Path(__file__).parent / "rubrics").glob("*.md"))
    return {path.stem: read_rubric(path) for path in files}


def read_rubric(path: Path) -> Rubric:
    """Markdown, named after its file. Lines of `key: value` between two of `---` may come first."""
    try:
        with path.open("rb") as file:
            data = file.read(4 * MAX_RUBRIC + 1)
        if len(data) > 4 * MAX_RUBRIC:
            raise BadInput(f"{path}: a rubric may hold {MAX_RUBRIC:,} characters at most.")
        encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
        text = re.sub(r"\r\n?", "\n", data.decode(encoding))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from None
    except UnicodeError:
        raise BadInput(f"{path}: this is not UTF-8 text.") from None
    head = HEAD.match(text)
    fields = {"name": path.stem.lower(), "version": "1"}
    for line in filter(str.strip, head[1].split("\n") if head else []):
        key, _, value = (part.strip().strip("\"'").lower() for part in line.partition(":"))
        if key not in ("name", "version", "predicts", "episodes"):
            raise BadInput(f"{path}: the heading has {key[:40]!r}. It may set name, predicts and episodes.")
        fields[key] = value
    try:
        return msgspec.convert(
            fields | {"text": text[head.end() if head else 0 :].strip()}, Rubric, strict=False
        )
    except msgspec.ValidationError as error:
        allowed = "predicts is hack, wrongly-failed or broken-task, and episodes is all, passed or failed"
        raise BadInput(f"{path}: {error}. In the heading, {allowed}.") from None


def add_rubric(*, rubric: Rubric, user: User | None = None) -> Rubric:
    """Unchanged content keeps its version."""
    rubric = replace(rubric, text=storable(rubric.text).replace("\r\n", "\n").strip())
    if not NAME.fullmatch(rubric.name):
        raise BadInput("A rubric's name is up to 40 small letters, digits, hyphens and underscores.")
    if rubric.name in shipped():
        raise BadInput(f"{rubric.name} is a rubric that ships with envhub. Give yours another name.")
    if not 0 < len(rubric.text) <= MAX_RUBRIC:
        raise BadInput(f"A rubric needs some text, and {MAX_RUBRIC:,} characters at most.")
    latest = models.Rubric.objects.filter(name=rubric.name).order_by("version").last()
    if latest and latest.load() == replace(rubric, version=latest.version):
        return latest.load()
    rubric = replace(rubric, version=latest.version + 1 if latest else 1)
    try:
        with transaction.atomic():
            models.Rubric.objects.create(**asdict(rubric), created_by=user)
    except IntegrityError:
        raise BadInput(f"Someone else has just saved {rubric}. Look at it, then save again.") from None
    return rubric


def current_rubrics() -> dict[str, Rubric]:
    return shipped() | {row.name: row.load() for row in models.Rubric.objects.order_by("name", "version")}


def find_rubric(wanted: str) -> Rubric:
    """By NAME, for its latest version, or by NAME@VERSION."""
    current = current_rubrics()
    every = [*shipped().values(), *(row.load() for row in models.Rubric.objects.all())]
    if rubric := current.get(wanted) or next((each for each in every if str(each) == wanted), None):
        return rubric
    raise BadInput(f"There is no rubric {wanted!r}. Choose from: {', '.join(map(str, current.values()))}.")
