"""From a file, folder or archive to its tasks, or to a list of what is wrong with it."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec

from envhub.domain.errors import BadInput
from envhub.domain.task import Task
from envhub.formats import archives
from envhub.formats.rows import is_parquet, read_rows
from envhub.formats.tasksets import LAYOUTS, swe_bench
from envhub.formats.tasksets.columns import COLUMNS, add_our_columns
from envhub.formats.tasksets.fields import Fields
from envhub.formats.tasksets.files import NOT_SOURCE, Files

MAX_PROBLEMS = 20
MAX_DEPTH = 4
ROW_SUFFIXES = {".jsonl", ".ndjson", ".parquet", ".json", ".csv", ".tsv"}
TASK_COLUMNS = {"problem_statement", "FAIL_TO_PASS", "expected_output_json", "source", "patch"}
# How Hugging Face names the files of a split.
SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}\b.*")

Candidate = tuple[str, Callable[[], Task]]


class Reading:
    """The tasks at `path`. With `upload`, or in an archive, nothing outside it can be named.

    Iterate `tasks` to its end before storing anything: that is where bad rows are reported.
    """

    def __init__(self, path: Path, scratch: Path, *, upload: bool = False) -> None:
        # A file of rows may be a link, as in Hugging Face's cache. It keeps its own name and neighbours.
        path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        self.label, self.scratch = path.name, scratch.resolve()
        self.found = archives.unpacked(path, self.scratch)
        packed = self.found.is_dir() and not path.is_dir()
        root = self.found if self.found.is_dir() else path.parent
        self.files = Files(root, self.scratch, own_machine=not (upload or packed))
        self.layouts = list(LAYOUTS.load_all().values())
        self.row_layouts = [layout for layout in self.layouts if hasattr(layout, "recognises")]

    def tasks(self) -> Iterator[Task]:
        """A task that is there twice, the same both times, counts once."""
        problems: list[str] = []
        seen: dict[str, tuple[str, int]] = {}
        for place, read in self._candidates(problems):
            try:
                task = read()
                first = seen.setdefault(task.id, (place, _fingerprint(task)))
                if first[0] is not place and first[1] != _fingerprint(task):
                    raise BadInput(f"instance_id {task.id!r} is also at {first[0]}, with other content")
            except BadInput as error:
                problems.append(f"{place}: {str(error).rstrip('.')}.")
                if len(problems) == MAX_PROBLEMS:
                    problems.append(f"Reading stopped after {MAX_PROBLEMS} problems.")
                    break
            else:
                if first[0] is place and not problems:
                    yield task
        if problems:
            raise BadInput("\n".join([*problems, "Nothing was stored."]))
        if not seen:
            raise BadInput(
                f"{self.label} holds no tasks: no rows with a problem_statement, and no task folders."
            )

    def _candidates(self, problems: list[str]) -> Iterator[Candidate]:
        try:
            folders, row_files = self._contents() if self.found.is_dir() else ([], [self.found])
            self.files.row_files = row_files
            yield from folders
            for path in row_files:
                yield from self._rows(path)
        except BadInput as error:
            problems.append(str(error))

    def _contents(self) -> tuple[list[Candidate], list[Path]]:
        """Task folders at any depth, or the files of rows that lie nearest to the top."""
        level, folders = [self.found], []
        for _ in range(MAX_DEPTH + 1):
            readers = {folder: self._folder_reader(folder) for folder in level}
            folders += [(self._name(folder), read) for folder, read in readers.items() if read]
            children = [path for folder, read in readers.items() if not read for path in _children(folder)]
            if not folders and (row_files := [path for path in children if self._holds_tasks(path)]):
                return [], row_files
            level = [path for path in children if path.is_dir() and not path.is_symlink()]
        return folders, []

    def _folder_reader(self, folder: Path) -> Callable[[], Task] | None:
        for layout in self.layouts:
            if hasattr(layout, "recognises_folder") and layout.recognises_folder(folder):
                return partial(_checked_id, layout.read_folder, folder, self.files)
        return None

    def _holds_tasks(self, path: Path) -> bool:
        """Other files of JSON or CSV may lie beside the rows. A broken file of rows must not pass for one."""
        suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
        if not (suffixes & ROW_SUFFIXES and path.is_file()):
            return False
        plain = archives.unpacked(path, self.scratch)
        if plain.is_dir():
            return False
        try:
            with closing(read_rows(plain, COLUMNS)) as rows:
                columns = set(next(rows, (0, {}))[1])
        except BadInput:
            with plain.open("rb") as file:
                return path.suffix in (".jsonl", ".parquet") or b"instance_id" in file.read(1 << 16)
        return "problem_statement" in columns or ("instance_id" in columns and bool(columns & TASK_COLUMNS))

    def _rows(self, path: Path) -> Iterator[Candidate]:
        plain, shard = archives.unpacked(path, self.scratch), SHARD.fullmatch(path.name)
        prefix = f"{self._name(path)}, {'row' if is_parquet(plain) else 'line'} "
        beside = path.parent if path.is_relative_to(self.files.root) else self.files.root
        for line, values in read_rows(plain, COLUMNS):
            if shard and not values.get("split"):
                values["split"] = shard[1]
            yield f"{prefix}{line}", partial(self._read_row, Fields(values), beside)

    def _read_row(self, row: Fields, beside: Path) -> Task:
        layout = next((layout for layout in self.row_layouts if layout.recognises(row)), swe_bench)
        return add_our_columns(layout.read(row), row, self.files, beside)

    def _name(self, path: Path) -> str:
        return self.label if path == self.found else path.relative_to(self.found).as_posix()


def _checked_id(read: Callable[[Path, Files], Task], folder: Path, files: Files) -> Task:
    task = read(folder, files)
    Fields({"the folder's name": task.id}).word("the folder's name")
    return task


def _children(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.name not in NOT_SOURCE and path.name[0] != "."]


def _fingerprint(task: Task) -> int:
    try:
        return hash(msgspec.msgpack.encode(task))
    except UnicodeEncodeError:
        return hash(repr(task))
