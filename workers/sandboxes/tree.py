"""A sandbox's files, handled from outside.

Whatever runs inside may swap any name for a link at any moment, so every step goes from an open folder to one
name in it, and the kernel never follows a link for us. Standard library only, for the Docker lookout.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
KERNEL_FOLDERS = ("proc", "sys", "dev")
UNWATCHED_NAMES = frozenset({".git", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"})
MAX_DEPTH, MAX_LINKS, MAX_ENTRIES = 64, 40, 1_000_000
BLOCK = 4096


class Entry(NamedTuple):
    """`touched` is false for a file that an overlay still takes from the starting state."""

    mode: int
    size: int
    modified: int
    inode: int
    changed: int
    touched: bool

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Tree:
    """Takes over two open folders: the sandbox's root, and its overlay's writable layer."""

    def __init__(self, root: int, upper: int | None = None) -> None:
        self.root, self.upper = root, upper

    @classmethod
    def at(cls, root: str | os.PathLike[str]) -> Tree:
        return cls(os.open(root, os.O_RDONLY | os.O_DIRECTORY))

    def close(self) -> None:
        os.close(self.root)
        if self.upper is not None:
            os.close(self.upper)

    def is_layered(self) -> bool:
        return self.upper is not None

    def read(self, path: str, most: int, links: bool = False) -> bytes | None:
        """Up to `most` bytes of a regular file or, with `links`, a link's target."""
        try:
            with self._parent(path) as (folder, name):
                mode = os.lstat(name, dir_fd=folder).st_mode
                if links and stat.S_ISLNK(mode):
                    return os.fsencode(os.readlink(name, dir_fd=folder))
                if not stat.S_ISREG(mode):
                    return None
                with open(open_in(folder, name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                    info = os.fstat(file.fileno())
                    return file.read(min(most, info.st_size)) if stat.S_ISREG(info.st_mode) else None
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENOMEM, errno.EIO):
                raise
            return None

    def write(self, path: str, data: bytes, mode: int, follow: bool) -> None:
        """A file on the way gives way to a folder, and so does a link unless `follow` is set."""
        with self._parent(path, make=True, follow=follow) as (folder, name):
            remove_in(folder, name)
            if stat.S_ISLNK(mode):
                os.symlink(data, name, dir_fd=folder)
            else:
                with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder), "wb") as file:
                    os.fchmod(file.fileno(), mode & 0o777)
                    file.write(data)
            _inherit_owner(folder, name)

    def remove(self, path: str, follow: bool) -> None:
        try:
            with self._parent(path, follow=follow) as (folder, name):
                remove_in(folder, name)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EROFS):
                raise

    def entry(self, path: str) -> Entry | None:
        with suppress(OSError), self._parent(path) as (folder, name):
            return _entry(os.lstat(name, dir_fd=folder), True)
        return None

    def survey(
        self, top: str, skip: Collection[str], whole: bool = False
    ) -> dict[str, dict[str, Entry] | None]:
        """List each folder in which something may have changed; None stands for one past the limits.

        Folders are named without a final slash, so the root is "".
        """
        survey = _Survey(skip)
        with suppress(FileNotFoundError, NotADirectoryError), self._parent(f"{top}/_") as (folder, _):
            survey.visit(top, folder, None if whole or top else self.upper)
        return survey.listings

    def disk_usage(self) -> int:
        """Bytes in the writable layer, or in the whole tree. An empty file takes room too."""
        return _usage(self.root if self.upper is None else self.upper, 0)

    @contextmanager
    def _parent(self, path: str, make: bool = False, follow: bool = True) -> Iterator[tuple[int, str]]:
        """The open folder that holds `path`, with links on the way resolved as they are inside."""
        ahead = [part for part in path.split("/") if part not in ("", ".")]
        if not ahead or ahead[-1] == "..":
            raise OSError(errno.EINVAL, "Not the name of a file", path)
        trail: list[int] = []
        links = 0
        try:
            while len(ahead) > 1:
                name, here = ahead.pop(0), trail[-1] if trail else self.root
                if name == "..":
                    _close(trail, keep=len(trail) - 1)
                elif name in KERNEL_FOLDERS and not trail:
                    raise OSError(errno.EROFS, "Not a folder of files", path)
                elif follow and (target := _link_target(here, name)):
                    if (links := links + 1) > MAX_LINKS:
                        raise OSError(errno.ELOOP, "Too many links", path)
                    _close(trail, keep=0 if target.startswith("/") else len(trail))
                    ahead[:0] = [part for part in target.split("/") if part not in ("", ".")]
                else:
                    trail.append(_make_folder(here, name) if make else open_in(here, name, FOLDER))
            yield (trail[-1] if trail else self.root), ahead[0]
        finally:
            _close(trail, keep=0)


class _Survey:
    def __init__(self, skip: Collection[str]) -> None:
        self.skip, self.room = skip, MAX_ENTRIES
        self.listings: dict[str, dict[str, Entry] | None] = {}

    def visit(self, path: str, folder: int, upper: int | None) -> None:
        if self.room < 0 or path.count("/") > MAX_DEPTH:
            self.listings[path] = None
            return
        written = None if upper is None else set(names_in(upper))
        device = os.fstat(folder).st_dev
        entries: dict[str, Entry] = {}
        self.listings[path] = entries
        for name in names_in(folder):
            if name in UNWATCHED_NAMES or f"{path}/{name}" in self.skip:
                continue
            try:
                info = os.lstat(name, dir_fd=folder)
            except OSError:
                continue
            entry = entries[name] = _entry(info, written is None or name in written)
            self.room -= 1
            # What is written to a volume never reaches the overlay.
            if entry.is_folder and (entry.touched or info.st_dev != device):
                self._descend(f"{path}/{name}", folder, upper if info.st_dev == device else None, name)

    def _descend(self, path: str, folder: int, upper: int | None, name: str) -> None:
        opened: list[int] = []
        try:
            opened.append(open_in(folder, name, FOLDER))
            if upper is not None:
                opened.append(open_in(upper, name, FOLDER))
            self.visit(path, opened[0], None if upper is None else opened[1])
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                self.listings[path] = None
        finally:
            _close(opened, keep=0)


def open_in(folder: int, name: str, flags: int) -> int:
    """The agent's files belong to the worker's user, who can put back a permission that was removed."""
    try:
        handle = os.open(name, flags, dir_fd=folder)
    except PermissionError:
        with suppress(NotImplementedError, ValueError):
            mode = stat.S_IMODE(os.lstat(name, dir_fd=folder).st_mode)
            wanted = 0o700 if flags & os.O_DIRECTORY else 0o400
            os.chmod(name, mode | wanted, dir_fd=folder, follow_symlinks=False)
        return os.open(name, flags, dir_fd=folder)
    if flags & os.O_DIRECTORY and os.geteuid() and not os.fstat(handle).st_mode & stat.S_IXUSR:
        _unlock(handle)
    return handle


def names_in(folder: int) -> list[str]:
    """Through a handle of its own, since threads that list one handle share its position."""
    try:
        own = os.open(".", FOLDER, dir_fd=folder)
    except PermissionError:
        _unlock(folder)
        own = os.open(".", FOLDER, dir_fd=folder)
    try:
        return os.listdir(own)
    finally:
        os.close(own)


def remove_in(folder: int, name: str) -> None:
    _unlock(folder)
    try:
        if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            return os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    top = open_in(folder, name, FOLDER)
    try:
        while _empty(top, top, 0):
            pass
    finally:
        os.close(top)
    return os.rmdir(name, dir_fd=folder)


def remove_path(path: str | os.PathLike[str]) -> None:
    """Remove a file or folder of the host, whatever depth and permissions were left in it."""
    parent, name = os.path.split(path)
    with suppress(FileNotFoundError):
        folder = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            remove_in(folder, name)
        finally:
            os.close(folder)


def _empty(folder: int, top: int, depth: int) -> bool:
    """Folders that lie too deep for the stack are moved to `top`. Says whether any were."""
    moved = False
    _unlock(folder)
    for name in names_in(folder):
        with suppress(FileNotFoundError):
            if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                os.unlink(name, dir_fd=folder)
                continue
            inner = open_in(folder, name, FOLDER)
            try:
                if depth < MAX_DEPTH:
                    moved |= _empty(inner, top, depth + 1)
                    os.rmdir(name, dir_fd=folder)
                else:
                    _unlock(inner)
                    os.rename(name, os.urandom(8).hex(), src_dir_fd=folder, dst_dir_fd=top)
                    moved = True
            finally:
                os.close(inner)
    return moved


def _usage(folder: int, depth: int) -> int:
    total = 0
    for name in names_in(folder):
        with suppress(OSError):
            info = os.lstat(name, dir_fd=folder)
            total += max(info.st_blocks * 512, BLOCK)
            if stat.S_ISDIR(info.st_mode) and (depth or name not in KERNEL_FOLDERS):
                inner = open_in(folder, name, FOLDER)
                try:
                    # What cannot be measured counts as too much.
                    total += _usage(inner, depth + 1) if depth < 4 * MAX_DEPTH else 1 << 30
                finally:
                    os.close(inner)
    return total


def _make_folder(folder: int, name: str) -> int:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            return open_in(folder, name, FOLDER)
    remove_in(folder, name)
    os.mkdir(name, dir_fd=folder)
    _inherit_owner(folder, name)
    made = open_in(folder, name, FOLDER)
    os.fchmod(made, 0o755)
    return made


def _inherit_owner(folder: int, name: str) -> None:
    """An image's user must be able to edit what we put in that user's folders."""
    owner = os.fstat(folder)
    if os.geteuid() == 0 and (owner.st_uid or owner.st_gid):
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)


def _unlock(folder: int) -> None:
    with suppress(OSError):
        if os.geteuid() and (mode := os.fstat(folder).st_mode) & 0o700 != 0o700:
            os.fchmod(folder, stat.S_IMODE(mode) | 0o700)


def _link_target(folder: int, name: str) -> str:
    try:
        return os.readlink(name, dir_fd=folder)
    except OSError:
        return ""


def _close(handles: list[int], keep: int) -> None:
    while len(handles) > max(keep, 0):
        os.close(handles.pop())


def _entry(info: os.stat_result, touched: bool) -> Entry:
    return Entry(info.st_mode, info.st_size, info.st_mtime_ns, info.st_ino, info.st_ctime_ns, touched)
