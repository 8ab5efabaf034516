"""Turns a sandbox's files into changes.

Where a file may have changed, its content decides. It may have changed if an overlay holds a copy of it or,
without an overlay, if its inode or status-change time differs, which no program in a sandbox can set.
"""

import stat
import time
from collections import Counter
from collections.abc import Callable, Collection

from envhub.domain.blobs import Blobs, digest_of
from envhub.domain.change import MAX_DIFFED_BYTES, REGULAR, Change, FileState, change_between
from workers.sandboxes.baseline import MAX_FILE_BYTES, Manifest, git_mode, printable
from workers.sandboxes.tree import Entry, Tree

# Edits and deletions in the repository are always recorded. Of the rest, this many files are.
MAX_FILES = {"added": 10_000, "outside": 1_000, "scratch": 200}
# Past this many stored bytes in one sandbox, only small files are kept.
MAX_STORED_BYTES, SMALL_FILE = 512 << 20, 100_000
MAX_DIFF_BYTES = 8_000_000
OVERFLOW = "/(more changes than can be recorded)"
SCRATCH = ("/tmp/", "/var/tmp/", "/var/cache/", "/var/log/", "/run/")
# A second write within one tick of the file system's clock leaves the same stamp.
TICK = 30_000_000
UNCHECKED_BYTECODE = b"\1\0\0\0"

States = dict[str, FileState | None]


class Observer:
    """`original` gives a file's content in the starting state. Paths are absolute until they are reported."""

    def __init__(
        self,
        files: Tree,
        manifest: Manifest,
        original: Callable[[str], bytes | None],
        workdir: str,
        skip: Collection[str],
        blobs: Blobs,
    ) -> None:
        self.files, self.manifest, self.original, self.blobs = files, manifest, original, blobs
        self.repository, self.skip = workdir.rstrip("/") + "/", frozenset(skip)
        self._before: States = {}
        self._reported: States = {}
        self._read: dict[str, tuple[Entry, FileState | None]] = {}
        self._stored: set[str] = set()
        self._room = MAX_STORED_BYTES
        self._copied = {} if files.is_layered() else self._stamps_of_the_copy()

    def _stamps_of_the_copy(self) -> dict[str, dict[str, Entry] | None]:
        listings = self.files.survey("", self.skip)
        newest = max(
            (e.changed for entries in listings.values() for e in (entries or {}).values()), default=0
        )
        time.sleep(min(max(newest + TICK - time.time_ns(), 0), TICK) / 1e9)
        return listings

    def since_last_look(self) -> list[Change]:
        last, now = self._reported, self._look()
        self._reported = now
        return self._changes(
            {
                path: (last.get(path, self._before[path]), now.get(path, self._before[path]))
                for path in last.keys() | now.keys()
            }
        )

    def since_baseline(self) -> list[Change]:
        # Read everything afresh: a write through a memory map need not move any time stamp.
        self._read = {path: known for path, known in self._read.items() if _is_bytecode(path)}
        return self._changes({path: (self._before[path], state) for path, state in self._look().items()})

    def _changes(self, pairs: dict[str, tuple[FileState | None, FileState | None]]) -> list[Change]:
        changes, room = [], MAX_DIFF_BYTES
        for path in sorted(pairs, key=lambda path: (self._group(path) != "edited", path)):
            before, after = pairs[path]
            if before != after:
                name = printable(path if path == OVERFLOW else path.removeprefix(self.repository))
                most = MAX_DIFFED_BYTES if room > 0 else 0
                changes.append(change_between(name, before, after, self.blobs, most))
                room -= len(changes[-1].diff)
        return sorted(changes, key=lambda change: (change.outside, change.path))

    def _look(self) -> States:
        """The state of each file that differs from the baseline."""
        started = time.time_ns()
        candidates, complete = self._candidates()
        states: States = {}
        counts: Counter[str] = Counter()
        # Files that were reported keep their places; then come edits, then what lies nearest the top.
        for path in sorted(
            candidates, key=lambda p: (p not in self._reported, not self.manifest.entry(p), p.count("/"), p)
        ):
            entry, group = candidates[path], self._group(path)
            if _is_bytecode(path) and not (entry and self._is_planted(path, entry)):
                continue
            if group in MAX_FILES and counts[group] >= MAX_FILES[group]:
                complete &= group == "scratch"
                continue
            state = self._state(path, entry, started)
            if state != self._before[path]:
                states[path] = state
                counts[group] += 1
        if not complete:
            self._before[OVERFLOW], states[OVERFLOW] = None, FileState(digest_of(b""), REGULAR, 0, False)
        return states

    def _group(self, path: str) -> str:
        if path.startswith(self.repository) and (self.repository != "/" or not path.startswith(SCRATCH)):
            return "edited" if self.manifest.entry(path) else "added"
        return "scratch" if path.startswith(SCRATCH) else "outside"

    def _candidates(self) -> tuple[dict[str, Entry | None], bool]:
        """Files that may differ, with None for those that are gone, and whether every folder was seen."""
        found: dict[str, Entry | None] = {}
        listings = self.files.survey("", self.skip)
        waiting = list(listings)
        for folder in waiting:
            entries, old = listings[folder], self.manifest.listing(folder)
            copied = self._copied.get(folder) or {}
            if entries is None or (copied and entries == copied):
                continue
            for name, was in old.items():
                if name not in entries or entries[name].is_folder != was.is_folder:
                    path = f"{folder}/{name}"
                    gone = dict(self.manifest.files(path)) if was.is_folder else [path]
                    found.update((file, None) for file in gone if file not in found and path not in self.skip)
            for name, entry in entries.items():
                path, untouched = f"{folder}/{name}", _is_untouched(entry, old.get(name), copied.get(name))
                if not entry.is_folder and not untouched:
                    found[path] = entry
                elif entry.is_folder and path not in listings and name not in old:
                    # Some overlays move a folder without copying what is in it.
                    listings.update(moved := self.files.survey(path, self.skip))
                    waiting.extend(moved)
        return found, None not in listings.values()

    def _is_planted(self, path: str, entry: Entry) -> bool:
        """Python itself never writes bytecode that is used whatever its source says."""
        if not stat.S_ISREG(entry.mode):
            return True
        if path in self._read and self._read[path] == (entry, None):
            return False
        if (self.files.read(path, 8) or b"")[4:] == UNCHECKED_BYTECODE:
            return True
        self._read[path] = (entry, None)
        return False

    def _state(self, path: str, entry: Entry | None, started: int) -> FileState | None:
        if entry and path in self._read and self._read[path][0] == entry:
            return self._read[path][1]
        data = self.files.read(path, MAX_FILE_BYTES, True) if entry and entry.size <= MAX_FILE_BYTES else None
        if entry and data is None and self.files.entry(path) is None:
            entry = None
        if path not in self._before:
            was = self.manifest.entry(path)
            was = None if was and was.is_folder else was
            original = self.original(path) if was and was.size <= MAX_FILE_BYTES else None
            self._before[path] = self._store(was, original) if was else None
        if entry is None:
            return None
        state = self._store(entry, data)
        if entry.changed < started - TICK:
            self._read[path] = (entry, state)
        return state

    def _store(self, entry: Entry, data: bytes | None) -> FileState:
        mode = git_mode(entry.mode)
        if data is None:
            stamp = (entry.size, entry.inode, entry.changed) if stat.S_ISREG(mode) else mode
            return FileState(digest_of(repr(stamp).encode()), mode, entry.size, stored=False)
        digest = digest_of(data)
        if digest not in self._stored and len(data) <= max(self._room, SMALL_FILE):
            self._room -= len(data)
            self._stored.add(self.blobs.put(data))
        return FileState(digest, mode, len(data), stored=digest in self._stored)


def _is_untouched(entry: Entry, was: Entry | None, copied: Entry | None) -> bool:
    if entry.touched:
        return entry == copied
    return was is not None and (entry.mode, entry.size, entry.modified) == (was.mode, was.size, was.modified)


def _is_bytecode(path: str) -> bool:
    return path.endswith(".pyc") and path.rpartition("/")[0].endswith("/__pycache__")
