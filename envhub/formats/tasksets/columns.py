"""The columns that every layout of rows shares, and those of ours that any row may add."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from envhub.domain.errors import BadInput
from envhub.domain.task import Task
from envhub.formats.logs import PARSERS, parser_named
from envhub.formats.tasksets.fields import Fields
from envhub.formats.tasksets.files import Files

COLUMNS = (
    *("instance_id", "problem_statement", "patch", "test_patch", "FAIL_TO_PASS", "PASS_TO_PASS"),
    *("repo", "base_commit", "source", "requirements", "test_cmd", "log_parser", "image", "split"),
    *("image_name", "docker_image", "commit_hash", "expected_output_json"),
)
TESTBED = "/testbed"
CONDA_PATH = "/opt/miniconda3/envs/testbed/bin"
ACTIVATE = (
    "[ -f /opt/miniconda3/bin/activate ] && source /opt/miniconda3/bin/activate && conda activate testbed"
)
IMAGE = re.compile(r"[A-Za-z0-9][\w./:@-]*")
OUTSIDE = re.compile(r"(^|[\s=@])(/|~/|\.\./|(\w+\+)?file:)")
# A comma also joins the bounds of one requirement, and its extras.
NEXT_REQUIREMENT = re.compile(r",\s*(?=[A-Za-z][^\[\]]*(?:\[|$))")


def shared_task(row: Fields, layout: str, *, statement_required: bool = True) -> Task:
    return Task(
        id=row.word("instance_id", required=True),
        statement=row.text("problem_statement", required=statement_required),
        layout=layout,
        repo=row.word("repo"),
        patch=row.patch("patch"),
        test_patch=row.patch("test_patch"),
        fail_to_pass=row.tests("FAIL_TO_PASS"),
        pass_to_pass=row.tests("PASS_TO_PASS"),
    )


def in_testbed(task: Task, row: Fields, image: str) -> None:
    """The convention of SWE-bench's images, which the others follow: /testbed, and a conda environment."""
    if not row.has("source"):
        task.image = image
        task.workdir = TESTBED
        task.options["path"] = [CONDA_PATH]


def image_in(row: Fields, *columns: str) -> str:
    for column in filter(row.has, columns):
        if not IMAGE.fullmatch(image := row.word(column)):
            raise row.bad(column, f"is not the name of an image: {image!r}")
        return image
    return ""


def set_parser(task: Task, name: str) -> None:
    """A published taskset may name a parser that we lack. Its tasks can still be browsed."""
    task.log_parser = parser_named(name) or name
    if not parser_named(name):
        add_lack(task, f"the log parser {name}")


def add_lack(task: Task, what: str) -> None:
    task.options.setdefault("lacks", []).append(what)


def with_arguments(command: str, arguments: Iterable[str]) -> str:
    return " ".join([command, *map(shlex.quote, arguments)])


def add_our_columns(task: Task, row: Fields, files: Files, beside: Path) -> Task:
    """What a row says itself overrides what its layout implies."""
    task.split = row.word("split", most=100).lower()
    task.image = image_in(row, "image") or task.image
    task.workdir = row.word("workdir") or task.workdir
    task.test_cmd = row.command("test_cmd") or task.test_cmd
    if task.test_cmd and CONDA_PATH in task.options.get("path", ()) and "conda activate" not in task.test_cmd:
        task.test_cmd = f"{ACTIVATE}\n{task.test_cmd}"
    task.setup_cmd = "\n".join(filter(None, [task.setup_cmd, row.command("setup_cmd")]))
    task.test_timeout = row.number("test_timeout") or task.test_timeout
    task.requirements = _requirements(row)
    task.env |= row.strings("env")
    task.withhold, task.carry = row.texts("withhold"), row.texts("carry")
    if row.has("log_parser") and not row.has("eval_script"):
        task.log_parser = _known_parser(row)
    if source := row.word("source", most=4096):
        commit = row.word("base_commit")
        try:
            task.source = files.source(source, commit, beside, task.patch + task.test_patch)
        except BadInput as error:
            raise row.bad("source", f"{source!r} {error}") from None
    return task


def _known_parser(row: Fields) -> str:
    name = row.word("log_parser")
    if known := parser_named(name):
        return known
    raise row.bad("log_parser", f"is {name!r}; choose from {', '.join(PARSERS.names())}")


def _requirements(row: Fields) -> list[str]:
    lines = [
        part.strip() for line in row.texts("requirements") for part in NEXT_REQUIREMENT.split(line[:4096])
    ]
    for line in lines:
        if OUTSIDE.search(line) or not line.isprintable():
            raise row.bad("requirements", f"must name packages, not files outside the taskset: {line!r}")
    return [line for line in lines if line and not line.startswith("#")]
