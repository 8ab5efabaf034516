"""Archives from anyone: unpacked without leaving their folder, and packed the same way every time."""

import bz2
import errno
import gzip
import lzma
import os
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

import zstandard

from envhub.domain.errors import BadInput

MAX_BYTES = 64 << 30
MAX_ENTRIES = 3_000_000
MAX_DEPTH = 100
ENTRY_BYTES = 4096  # what even an empty file takes on disk
MAX_LINK = 4096
MAX_TAR_HEADER = 1 << 20
# Past the allowance, an archive may grow this many times. Repetitive logs reach about 200.
MAX_RATIO, ALLOWANCE = 500, 256 << 20

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": partial(zstandard.open, closefd=False),
}
COMPRESSED_SUFFIXES = {".gz", ".bz2", ".xz", ".zst"}
DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    zstandard.ZstdError,
    EOFError,
    NotImplementedError,
    OverflowError,
    RuntimeError,
    ValueError,
)
# What a desktop adds to a folder when it compresses it.
LITTER = {"__MACOSX", ".DS_Store", "Thumbs.db"}


@dataclass(frozen=True)
class Entry:
    name: str
    kind: Literal["file", "folder", "link", "hard link"]
    executable: bool = False
    size: int = 0
    content: IO[bytes] | None = None
    target: str = ""


def unpacked(path: Path, scratch: Path) -> Path:
    """The folder that an archive holds, the file that a compressed file holds, or else `path` itself.

    No link in an unpacked archive leads out of it, so the result is safe to read.
    """
    if path.is_dir():
        return path
    if not path.is_file():
        raise BadInput(f"{path}: there is no such file or folder.")
    with path.open("rb") as file, _damage_reported(path.name):
        archive = _is_archive(file)
        if not archive and _decompressor(file) is None:
            return path
        scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=scratch))
        if archive:
            extract(path, folder, outward_links=False)
            return folder
        plain = folder / (path.stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.name)
        _Writer(path.name, folder, _size_of(file)).copy(_decompressed(file), plain)
        return plain


def is_archive(path: Path) -> bool:
    with path.open("rb") as file, _damage_reported(path.name):
        return _is_archive(file)


def extract(archive: Path | IO[bytes], folder: Path, *, outward_links: bool = True) -> None:
    """Unpack a zip or a tar. Links are made last, so nothing is ever written through one."""
    with ExitStack() as stack:
        file = stack.enter_context(archive.open("rb")) if isinstance(archive, Path) else archive
        label = archive.name if isinstance(archive, Path) else "The archive"
        entries = _zip_entries(file) if _head(file).startswith(ZIP_MAGIC) else _tar_entries(file)
        write_entries(entries, folder, label=label, size=_size_of(file), outward_links=outward_links)


def write_entries(
    entries: Iterator[Entry], folder: Path, *, label: str, size: int = MAX_BYTES, outward_links: bool = True
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    writer = _Writer(label, folder.resolve(), size)
    with _damage_reported(label):
        for count, entry in enumerate(entries, 1):
            if count > MAX_ENTRIES:
                raise BadInput(f"{label} holds more than {MAX_ENTRIES:,} entries, which is the limit.")
            writer.add(entry)
        writer.make_links(outward_links)


def pack_folder(folder: Path, out: Path, skip: Collection[str | Path] = ()) -> None:
    """A tar that depends only on names, content, links and who may execute. `skip`: names or whole paths."""
    with tarfile.open(out, "w", format=tarfile.PAX_FORMAT) as tar:
        for path in _walk(folder, skip):
            info, status = tarfile.TarInfo(path.relative_to(folder).as_posix()), path.lstat()
            if stat.S_ISLNK(status.st_mode):
                info.type, info.linkname, info.mode = tarfile.SYMTYPE, os.readlink(path), 0o777
                tar.addfile(info)
            elif stat.S_ISDIR(status.st_mode):
                info.type, info.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(info)
            elif stat.S_ISREG(status.st_mode):
                info.size, info.mode = status.st_size, 0o755 if status.st_mode & stat.S_IXUSR else 0o644
                with path.open("rb") as file:
                    tar.addfile(info, file)


def sole_folder(folder: Path) -> Path | None:
    """The one folder that an archive's content was wrapped in, if it was."""
    children = [child for child in folder.iterdir() if child.name not in LITTER]
    return (
        children[0] if len(children) == 1 and children[0].is_dir() and not children[0].is_symlink() else None
    )


def _walk(folder: Path, skip: Collection[str | Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name in skip or path in skip:
            continue
        yield path
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path, skip)


class _Writer:
    def __init__(self, label: str, folder: Path, packed_size: int) -> None:
        self.label, self.folder = label, folder
        self.limit = min(MAX_BYTES, ALLOWANCE + MAX_RATIO * packed_size)
        self.written = 0
        self.links: dict[Path, str] = {}

    def add(self, entry: Entry) -> None:
        path = self._place(entry.name)
        if path == self.folder or _is_litter(path.relative_to(self.folder)):
            return
        self.written += ENTRY_BYTES
        self._check_size(entry.size)
        (path if entry.kind == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
        if entry.kind == "link":
            self.links[path] = entry.target
        elif entry.kind == "hard link":
            self._copy_earlier(entry, path)
        elif entry.content is not None:
            self.copy(entry.content, path)
            path.chmod(0o755 if entry.executable else 0o644)

    def copy(self, content: IO[bytes], path: Path) -> None:
        with path.open("wb") as file:
            while chunk := content.read(1 << 20):
                self._check_size(len(chunk))
                self.written += file.write(chunk)

    def make_links(self, outward: bool) -> None:
        # Every parent of a link is by now a real folder, so one link cannot redirect the next.
        for path, target in self.links.items():
            path.symlink_to(target)
        for path, target in self.links.items():
            if not outward and not Path(os.path.realpath(path)).is_relative_to(self.folder):
                name = path.relative_to(self.folder)
                raise BadInput(f"{self.label}: {name} is a link to {target}, which is outside the archive.")

    def _copy_earlier(self, entry: Entry, path: Path) -> None:
        original = self._place(entry.target)
        if original != path:
            with original.open("rb") as content:
                self.copy(content, path)
            path.chmod(original.stat().st_mode)

    def _place(self, name: str) -> Path:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if name.startswith("/") or ".." in parts:
            raise BadInput(f"{self.label}: the entry {name!r} is outside the archive.")
        if len(parts) > MAX_DEPTH:
            raise BadInput(
                f"{self.label}: an entry is more than {MAX_DEPTH} folders deep, which is the limit."
            )
        return self.folder.joinpath(*parts)

    def _check_size(self, more: int) -> None:
        if self.written + more > self.limit:
            raise BadInput(
                f"{self.label} unpacks to more than {self.limit >> 20:,} MB, the limit for its size."
            )


def _is_litter(path: Path) -> bool:
    return path.name.startswith("._") or not LITTER.isdisjoint(path.parts)


def _zip_entries(file: IO[bytes]) -> Iterator[Entry]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            # Some Windows tools write backslashes, against the format's rules.
            name, mode = info.filename.replace("\\", "/"), info.external_attr >> 16
            if info.flag_bits & 1:
                raise ValueError("it needs a password")
            if name.endswith("/"):
                yield Entry(name, "folder")
                continue
            with archive.open(info) as content:
                if stat.S_ISLNK(mode):
                    yield Entry(name, "link", target=os.fsdecode(content.read(MAX_LINK)))
                else:
                    yield Entry(name, "file", bool(mode & stat.S_IXUSR), info.file_size, content)


class _BoundedInfo(tarfile.TarInfo):
    """tarfile reads a long name or an extended header whole, whatever size it claims."""

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        if self.size < 0 or (self.type in b"LKxgX" and self.size > MAX_TAR_HEADER):
            raise tarfile.ReadError("a header claims an impossible size")
        return super()._proc_member(tar)  # type: ignore[misc]

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_BoundedInfo":
        # Left alone, tarfile takes a damaged or missing header for the end of the archive.
        if len(buf) < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it is cut short")
        try:
            return super().frombuf(buf, encoding, errors)
        except tarfile.InvalidHeaderError as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error)) from None


def _tar_entries(file: IO[bytes]) -> Iterator[Entry]:
    stream = _decompressed(file)
    with tarfile.open(fileobj=stream, mode="r|", tarinfo=_BoundedInfo) as archive:
        while info := archive.next():
            if info.isdir():
                yield Entry(info.name, "folder")
            elif info.issym() or info.islnk():
                yield Entry(info.name, "link" if info.issym() else "hard link", target=info.linkname)
            elif info.isreg():
                yield Entry(
                    info.name, "file", bool(info.mode & stat.S_IXUSR), info.size, archive.extractfile(info)
                )
            archive.members.clear()  # type: ignore[attr-defined]
    # A compressed stream checks its sum only at its end, which lies past the tar's padding.
    stream.read(1 << 20)


def _head(file: IO[bytes]) -> bytes:
    file.seek(0)
    head = file.read(8)
    file.seek(0)
    return head


def _size_of(file: IO[bytes]) -> int:
    file.seek(0, os.SEEK_END)
    size = file.tell()
    file.seek(0)
    return size


def _decompressor(file: IO[bytes]) -> Callable[[IO[bytes]], Any] | None:
    head = _head(file)
    return next((reader for magic, reader in DECOMPRESSORS.items() if head.startswith(magic)), None)


def _decompressed(file: IO[bytes]) -> IO[bytes]:
    reader = _decompressor(file)
    return reader(file) if reader else file


def _is_archive(file: IO[bytes]) -> bool:
    if _head(file).startswith(ZIP_MAGIC):
        return True
    return _decompressed(file).read(tarfile.BLOCKSIZE)[257:263] in (b"ustar\0", b"ustar ")


@contextmanager
def _damage_reported(label: str) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        cause = getattr(error, "strerror", None) or str(error) or "it is cut short"
        raise BadInput(f"{label} cannot be unpacked: {cause}.") from None
