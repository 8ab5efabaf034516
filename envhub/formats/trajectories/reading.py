"""Walks files, folders and archives, and yields each episode once."""

import os
import re
import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from envhub.domain.errors import BadInput
from envhub.domain.value import content_hash, storable
from envhub.formats.archives import unpacked
from envhub.formats.trajectories import FORMATS, files
from envhub.formats.trajectories.files import SHAPE_ERRORS, File, cause_of
from envhub.formats.trajectories.found import Found, RunInfo
from envhub.formats.trajectories.ledgers import Ledgers
from envhub.formats.trajectories.secrets import Secrets
from envhub.formats.trajectories.values import Row, obj

MAX_DEPTH, MAX_NESTED_ARCHIVES, MAX_TASK_ID, MAX_STEPS = 40, 3, 300, 100_000
IGNORED = {".git", "__MACOSX", "__pycache__", ".DS_Store", "node_modules", ".venv", "Thumbs.db"}
ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
ARCHIVE_SUFFIX = re.compile(r"(\.(zip|tar|tgz|gz|bz2|xz|zst))+$")
UNREADABLE = (BadInput, OSError, *SHAPE_ERRORS)


class Unit(NamedTuple):
    format: Any
    path: str  # not a Path, which is several times the size: a job may have a million trials
    folder: bool


class Reading:
    """Iterate over it once. Afterwards `skipped` and `duplicates` say what was left out.

    `scratch` is a folder to unpack archives in. `one_run` makes several reports attempts of one run.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        scratch: Path,
        *,
        one_run: bool = False,
        progress: Callable[[int, int | None], None] = lambda done, total: None,
    ) -> None:
        self.paths = [path.resolve() for path in paths]
        self.scratch, self.progress = scratch.resolve(), progress
        # Other packages' formats come first, or the loosest of ours would take their files.
        self.formats = dict(sorted(FORMATS.load_all().items(), key=lambda item: item[0] in FORMATS.built_in))
        self.ledgers = Ledgers(self, one_run=one_run)
        self.state: dict[Hashable, Any] = {}  # for formats to keep things in between files
        self.used: set[Path] = set()  # files that were read along with another, so not skipped
        self.walked: set[Path] = set()  # folders of which all was looked at
        self.duplicates = 0
        self._skipped: list[tuple[Path, str, bool]] = []
        self._names = {path: path.name for path in self.paths}
        self._units: list[Unit] = []
        self._runs: dict[str, RunInfo] = {}
        self._seen: set[int] = set()

    def __iter__(self) -> Iterator[Found]:
        for path in self.paths:
            if not path.exists():
                raise BadInput(f"{path}: there is no such file or folder.")
            self._survey(path, depth=0, archives=0)
        self.ledgers.assign()
        # Folders first: a trial's folder tells more than a loose copy of its trajectory.
        self._units.sort(key=lambda unit: not unit.folder)
        for done, unit in enumerate(self._units):
            self.progress(done, len(self._units))
            for found in self._fresh(Path(unit.path), self._read(unit)):
                yield found
                self.progress(done, len(self._units))
        yield from self._fresh(self.paths[0], self.ledgers.leftovers())
        for module in self.formats.values():
            if hasattr(module, "finish"):
                module.finish(self)

    @property
    def skipped(self) -> list[tuple[str, str]]:
        """Each file that gave less than it might, with the cause. Faults come before files of other kinds."""
        kept = [entry for entry in self._skipped if not (entry[2] and entry[0] in self.used)]
        ordered = sorted(kept, key=lambda entry: entry[2])
        return list(dict.fromkeys((self.name_of(path), storable(cause)) for path, cause, _ in ordered))

    def skip(self, path: Path, cause: str, *, foreign: bool = False) -> None:
        cause = cause.removeprefix(str(path)).removeprefix(path.name).lstrip(":, ")
        self._skipped.append((path, cause.removesuffix("."), foreign))

    def run(self, *, place: Path | None = None, folder: Path | None = None, **fields: Any) -> RunInfo:
        """The same RunInfo for the same fields, from one file (`place`) or one `folder` of files."""
        if folder in self.walked:
            fields["key"] = storable(str(folder))
        return self._runs.setdefault(
            content_hash([storable(str(place or folder)), fields]), RunInfo(**fields)
        )

    def settings(self, path: Path, secrets: Secrets | None = None) -> Row:
        """An optional JSON file that describes others. The secrets in it are added to `secrets`."""
        if not path.is_file():
            return {}
        self.used.add(path)
        try:
            parsed = files.parse(files.read_bytes(path))
        except UNREADABLE as error:
            self.skip(path, cause_of(error))
            return {}
        if secrets is not None:
            secrets |= parsed.secrets
        return obj(parsed.value)

    def name_of(self, path: Path) -> str:
        """As the user knows it: below the path that they gave, and inside its archive."""
        root = next((root for root in (path, *path.parents) if root in self._names), path.parent)
        return storable(str(Path(self._names.get(root, ""), path.relative_to(root))))

    def label(self, folder: Path, fallback: str = "import") -> str:
        """A folder's name. One that was made to hold an upload has none."""
        if folder in self._names:
            return storable(ARCHIVE_SUFFIX.sub("", Path(self._names[folder]).name)) or fallback
        return fallback if self.scratch in (folder, folder.parent) else storable(folder.name) or fallback

    def hide(self, folder: Path) -> None:
        """Leave out of all names a folder that was only made to hold an upload."""
        self._names[folder.resolve()] = ""

    def _survey(self, path: Path, *, depth: int, archives: int) -> None:
        self.progress(len(self._units), None)
        try:
            if path.is_dir():
                self._survey_folder(path, depth, archives)
            elif path.is_file():
                self._survey_file(path, depth, archives)
            else:
                self.skip(path, "it is not a plain file", foreign=True)
        except UNREADABLE as error:
            self.skip(path, cause_of(error))

    def _survey_folder(self, folder: Path, depth: int, archives: int) -> None:
        if depth > MAX_DEPTH:
            raise BadInput(f"folders are nested more than {MAX_DEPTH} deep")
        names = set(os.listdir(folder))
        for module in self.formats.values():
            if hasattr(module, "claims") and module.claims(folder, names):
                self._units.append(Unit(module, str(folder), True))
                return
        self.walked.add(folder)
        for name in sorted(names - IGNORED):
            path = folder / name
            if path.is_symlink():
                self.skip(path, "it is a link, and links are not followed", foreign=True)
            elif not name.startswith("._"):
                self._survey(path, depth=depth + 1, archives=archives)

    def _survey_file(self, path: Path, depth: int, archives: int) -> None:
        file = File(self, path)
        if not file.head.strip():
            return self.skip(path, "it is empty", foreign=True)
        if file.head.startswith(files.LFS_POINTER):
            raise BadInput(files.lfs_cause())
        packed = file.head.startswith(ARCHIVES) or file.head[257:262] == b"ustar"
        if module := self._format_of(file, packed):
            if hasattr(module, "survey"):
                return module.survey(file)
            if getattr(module, "JOINS_REPORTS", False):
                self.ledgers.expect(file)
            return self._units.append(Unit(module, str(path), False))
        if packed:
            return self._survey_archive(path, depth, archives)
        keys = ", ".join(key[:40] for key in list(file.first)[:6])
        return self.skip(
            path, "it is in no format that envhub knows" + f" (its keys: {keys})" * bool(keys), foreign=True
        )

    def _format_of(self, file: File, packed: bool) -> Any:
        modules = [self.formats["inspect"]] if packed else self.formats.values()
        try:
            return next((module for module in modules if module.recognises(file)), None)
        except BadInput:
            # A table may be typed by hand, and its own reader forgives more.
            if not packed and self.formats["table"].recognises(file):
                return self.formats["table"]
            raise

    def _survey_archive(self, path: Path, depth: int, archives: int) -> None:
        if archives >= MAX_NESTED_ARCHIVES:
            raise BadInput(f"archives are nested more than {MAX_NESTED_ARCHIVES} deep")
        room = Path(tempfile.mkdtemp(dir=self.scratch)).resolve()
        inside = unpacked(path, room).resolve()
        if inside == path:
            raise BadInput("it is an archive of a kind that envhub cannot open")
        self._names[inside] = self.name_of(path)
        if inside.is_file():
            self._names[inside.parent] = str(Path(self.name_of(path)).parent)
        self._survey(inside, depth=depth, archives=archives + 1)

    def _read(self, unit: Unit) -> Iterator[Found]:
        if unit.folder:
            yield from unit.format.read_folder(self, Path(unit.path))
            return
        file = File(self, Path(unit.path))
        for found in unit.format.read(file):
            self.ledgers.complete(file, found)
            yield found

    def _fresh(self, path: Path, episodes: Iterator[Found]) -> Iterator[Found]:
        try:
            for found in episodes:
                if fault := _fault(found):
                    self.skip(path, fault)
                elif self._is_repeat(found):
                    self.duplicates += 1
                else:
                    yield found
        except UNREADABLE as error:
            self.skip(path, cause_of(error))

    def _is_repeat(self, found: Found) -> bool:
        scope = None if found.run.results is None else id(found.run)
        keys = {hash((scope, key)) for key in (found.key, *found.aliases)}
        repeat = hash((scope, found.key)) in self._seen
        self._seen |= keys
        return repeat


def _fault(found: Found) -> str:
    trajectory = found.trajectory
    trajectory.task_id = storable(trajectory.task_id).strip()
    if not 0 < len(trajectory.task_id) <= MAX_TASK_ID:
        return f"a task id must have 1 to {MAX_TASK_ID} characters, unlike {trajectory.task_id[:60]!r}"
    if len(trajectory.steps) > MAX_STEPS:
        return f"{trajectory.task_id} has more than {MAX_STEPS:,} steps"
    return ""


def read_all(*paths: Path) -> list[Found]:
    """Every episode under the paths, in memory. An import streams them instead."""
    with tempfile.TemporaryDirectory() as scratch:
        return list(Reading(paths, Path(scratch)))
