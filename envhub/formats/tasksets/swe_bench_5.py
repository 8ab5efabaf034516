"""SWE-bench 5: rows that carry their image, script and parser, and the same as a folder for each task."""

import json
import re
from pathlib import Path

from envhub.domain.errors import BadInput
from envhub.domain.patches import touched_paths
from envhub.domain.task import Task
from envhub.formats.tasksets.columns import (
    CONDA_PATH,
    TESTBED,
    add_lack,
    add_our_columns,
    image_in,
    set_parser,
    shared_task,
)
from envhub.formats.tasksets.fields import Fields
from envhub.formats.tasksets.files import Files
from envhub.formats.tasksets.swe_bench import TEST_SECONDS

START, END = ">>>>> Start Test Output", ">>>>> End Test Output"
APPLY = re.compile(r"git apply\b.*<<-? *['\"]?(\w+)")
BOOKKEEPING = re.compile(r"#!|set -|git (-c \S+ )?(checkout|status|show|diff|config)\b")
COLUMN_FILES = {
    "problem_statement": "problem_statement.md",
    "patch": "gold.patch",
    "test_patch": "test.patch",
    "eval_script": "eval.sh",
}


def recognises(row: Fields) -> bool:
    return row.has("eval_script")


def read(row: Fields) -> Task:
    task = shared_task(row, "swe-bench-5")
    lines, embedded = _without_patch(row.command("eval_script").split("\n"))
    task.test_patch = task.test_patch or embedded
    task.test_cmd, task.test_timeout = _test_command(lines, set(touched_paths(task.test_patch))), TEST_SECONDS
    task.image = image_in(row, "image")
    task.workdir = _workdir(lines)
    task.options["path"] = [CONDA_PATH]
    set_parser(task, row.word("log_parser") or "pytest")
    eval_type = row.word("eval_type") or "pass_and_fail"
    if eval_type not in ("pass_and_fail", "fail_only"):
        raise row.bad("eval_type", f"is {eval_type!r}; choose from pass_and_fail, fail_only")
    if eval_type == "fail_only":
        task.options["fail_only"] = True
    if row.table("image_assets").get("test_patch"):
        add_lack(task, "the binary files that its tests download")
    return task


def _without_patch(lines: list[str]) -> tuple[list[str], str]:
    kept, patch, end = [], [], None
    for line in lines:
        if line == end:
            end = None
        elif end:
            patch.append(line)
        elif apply := APPLY.match(line):
            end = apply[1]
        else:
            kept.append(line)
    text = "\n".join(patch).rstrip("\n")
    return kept, text and text + "\n"


def _test_command(lines: list[str], test_paths: set[str]) -> str:
    """The script without its git work, which needs the history that is cut, and which grading does itself.

    It stops after the tests, so that its exit code is theirs.
    """
    kept = ["export PIP_NO_INDEX=1"]
    for line in lines:
        if END in line:
            break
        removes_tests = line.startswith("rm ") and not test_paths.isdisjoint(line.split())
        if line.strip() and not (START in line or BOOKKEEPING.match(line) or removes_tests):
            kept.append(line)
    return "\n".join(kept)


def _workdir(lines: list[str]) -> str:
    return next((line[3:].strip() for line in lines if re.fullmatch(r"cd /[\w./-]+ *", line)), TESTBED)


def recognises_folder(folder: Path) -> bool:
    return (folder / "task.yaml").is_file() and (folder / "tests.json").is_file()


def read_folder(folder: Path, files: Files) -> Task:
    values = {"instance_id": folder.name} | files.yaml(folder / "task.yaml")
    values |= {column: files.text(folder / name) for column, name in COLUMN_FILES.items()}
    try:
        values |= json.loads(files.text(folder / "tests.json"))
    except (ValueError, TypeError, RecursionError):
        raise BadInput("tests.json is not a JSON object") from None
    row = Fields(values)
    row.text("eval_script", required=True)
    task = add_our_columns(read(row), row, files, folder)
    if dockerfile := files.text(folder / "Dockerfile"):
        # The task's own folder holds the answers, so the build gets nothing of it.
        context = files.new_folder()
        (context / "Dockerfile").write_text(dockerfile, encoding="utf-8")
        task.build_archive = files.pack(context)
    if (folder / "test_assets").is_dir() and not task.options.get("lacks"):
        add_lack(task, "support for binary test assets")
    return task
