"""A runtime's folders, which several processes share: what is built once, and what lives with one sandbox."""

import fcntl
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from envhub.domain.errors import BuildError
from envhub.domain.value import content_hash
from workers.sandboxes.tree import remove_path

# Raise this when what is built changes, so that older builds are no longer used.
LAYOUT = 2


def key_of(*parts: Any) -> str:
    return content_hash([LAYOUT, *parts])[:24]


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Excludes other threads and processes. The system releases it when its holder dies."""
    handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(handle, mode)
        yield
    finally:
        os.close(handle)


class Shelf:
    def __init__(self, home: Path) -> None:
        self.home = home.resolve()

    def folder(self, kind: str) -> Path:
        (self.home / kind).mkdir(parents=True, exist_ok=True, mode=0o700)
        return self.home / kind

    def built(
        self,
        kind: str,
        key: str,
        build: Callable[[Path], None],
        usable: Callable[[Path], bool] = lambda _: True,
    ) -> Path:
        """The folder that `build` filled, now or earlier. A build that failed or was killed starts afresh."""
        folder = self.folder(kind) / key
        done = folder / "done"
        if done.exists() and usable(folder):
            return folder
        with locked(folder.with_suffix(".lock")):
            if not (done.exists() and usable(folder)):
                try:
                    remove_path(folder)
                    folder.mkdir()
                    build(folder)
                    done.touch()
                except BaseException as error:
                    remove_path(folder)
                    if isinstance(error, OSError):
                        raise BuildError(f"Cannot build the environment: {error}") from error
                    raise
        return folder

    @contextmanager
    def live(self) -> Iterator[Path]:
        """A new folder, locked for as long as its owner lives."""
        parent = self.folder("live")
        folder = parent / secrets.token_hex(6)
        with locked(parent, fcntl.LOCK_SH):
            folder.mkdir()
            handle = os.open(folder, os.O_RDONLY)
            fcntl.flock(handle, fcntl.LOCK_EX)
        try:
            yield folder
        finally:
            try:
                remove_path(folder)
            finally:
                os.close(handle)

    def is_alive(self, name: str) -> bool:
        try:
            handle = os.open(self.folder("live") / name, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(handle)
        return False

    def sweep(self) -> set[str]:
        """Remove the live folders whose owners are gone, and return their names."""
        parent = self.folder("live")
        with locked(parent):
            dead = {name for name in os.listdir(parent) if not self.is_alive(name)}
        for name in dead:
            remove_path(parent / name)
        return dead
