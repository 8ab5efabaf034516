"""An environment's starting state, as the observer compares with it and as reviewers browse it."""

import hashlib
import stat
import zipfile
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from envhub.domain.blobs import Blobs
from envhub.domain.change import EXECUTABLE, LINK, REGULAR
from envhub.domain.errors import StorageError
from workers.sandboxes.base import Environment
from workers.sandboxes.tree import Entry, Tree

MAX_FILE_BYTES = 32 << 20
MAX_BASELINE_BYTES = 1 << 30
MANIFEST, BASELINE, HIDDEN = "manifest", "baseline.zip", "hidden.zip"


def git_mode(mode: int) -> int:
    """What git has no mode for, such as a pipe, keeps its type bits."""
    if stat.S_ISREG(mode):
        return EXECUTABLE if mode & stat.S_IXUSR else REGULAR
    return LINK if stat.S_ISLNK(mode) else stat.S_IFMT(mode)


def printable(path: str) -> str:
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


class Manifest:
    """Every folder's listing. Each is decoded when asked for, since an image can hold a million files."""

    def __init__(self, packed: bytes) -> None:
        self._packed = msgspec.msgpack.decode(packed, type=dict[bytes, msgspec.Raw])
        self._listings: dict[str, dict[str, Entry]] = {}

    @staticmethod
    def pack(listings: dict[str, dict[str, Entry] | None]) -> bytes:
        return msgspec.msgpack.encode(
            {
                _raw(folder): {_raw(name): entry for name, entry in (entries or {}).items()}
                for folder, entries in listings.items()
            }
        )

    def listing(self, folder: str) -> dict[str, Entry]:
        if folder not in self._listings:
            if (packed := self._packed.get(_raw(folder))) is None:
                return {}
            entries = msgspec.msgpack.decode(packed, type=dict[bytes, Entry])
            self._listings[folder] = {name.decode(errors="surrogateescape"): e for name, e in entries.items()}
        return self._listings[folder]

    def entry(self, path: str) -> Entry | None:
        folder, _, name = path.rpartition("/")
        return self.listing(folder).get(name)

    def files(
        self, folder: str, enter: Callable[[str], bool] = lambda _: True
    ) -> Iterator[tuple[str, Entry]]:
        for name, entry in sorted(self.listing(folder).items()):
            if not entry.is_folder:
                yield f"{folder}/{name}", entry
            elif enter(f"{folder}/{name}"):
                yield from self.files(f"{folder}/{name}", enter)


def _raw(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def manifest_in(folder: Path) -> Manifest:
    return _load(folder / MANIFEST, (folder / MANIFEST).stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _load(path: Path, _version: int) -> Manifest:
    return Manifest(path.read_bytes())


def record_baseline(files: Tree, workdir: str, skip: Collection[str], folder: Path) -> None:
    """Write the manifest and the repository's zip into `folder`."""
    (folder / MANIFEST).write_bytes(Manifest.pack(files.survey("", skip, True)))
    manifest, top = manifest_in(folder), workdir.rstrip("/")

    def is_source(path: str) -> bool:
        return (
            is_no_cache(path)
            and not path.endswith("/node_modules")
            and "pyvenv.cfg" not in manifest.listing(path)
        )

    room = MAX_BASELINE_BYTES
    with zipfile.ZipFile(folder / BASELINE, "w") as archive:
        # An image that works in / has no repository to show.
        for path, entry in manifest.files(top, is_source) if top else ():
            data = files.read(path, MAX_FILE_BYTES, True) if entry.size <= min(MAX_FILE_BYTES, room) else None
            if data is not None:
                room -= len(data)
                add_to_zip(archive, path[len(top) + 1 :], entry, data)


def is_no_cache(folder: str) -> bool:
    return not folder.endswith("/__pycache__")


def add_to_zip(archive: zipfile.ZipFile, name: str, entry: Entry, data: bytes) -> None:
    """With no date, so that the same files make the same zip."""
    member = zipfile.ZipInfo(printable(name))
    member.external_attr = git_mode(entry.mode) << 16
    archive.writestr(member, data, zipfile.ZIP_DEFLATED, compresslevel=1)


def environment_in(folder: Path, workdir: str, details: dict[str, Any], blobs: Blobs) -> Environment:
    hidden = {"hidden": _stored(folder / HIDDEN, blobs)} if (folder / HIDDEN).exists() else {}
    return Environment(folder.name, workdir, _stored(folder / BASELINE, blobs), details | hidden)


def _stored(path: Path, blobs: Blobs) -> str:
    """A zip goes back into the blob store if it was deleted with the last run that used it."""
    digest = _digest(path, path.stat().st_mtime_ns)
    try:
        blobs.open(digest).close()
    except (StorageError, LookupError, OSError):
        blobs.put_file(path)
    return digest


@lru_cache(maxsize=1024)
def _digest(path: Path, _version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
