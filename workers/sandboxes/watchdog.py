"""Enforces, by looking often, the limits that the kernel does not enforce for a sandbox."""

import signal
import time
from collections.abc import Callable

from workers.sandboxes.base import Limits
from workers.sandboxes.processes import ProcessTable
from workers.sandboxes.tree import Tree

MB = 1 << 20
PAUSE, DISK_PAUSE = 0.05, 0.25
# Looking may take this share of a core.
SHARE = 0.05


class Watchdog:
    """`notes` say what was killed and why. They are added to the output of the command under way."""

    def __init__(
        self, files: Tree, table: ProcessTable, limits: Limits, kill_all: Callable[[], None], disk_only: bool
    ) -> None:
        self.files, self.table, self.limits = files, table, limits
        self.kill_all, self.disk_only = kill_all, disk_only
        self.notes: list[str] = []
        self._copied = 0 if files.is_layered() else files.disk_usage()
        self._used, self._tolerated, self._next_disk_check = 0, limits.disk_mb * MB, 0.0

    @property
    def disk_is_exhausted(self) -> bool:
        """Commands too short to be caught in the act have written far too much."""
        return self._used > 2 * self.limits.disk_mb * MB

    def check(self) -> float:
        """Returns the seconds to wait before the next check."""
        started = time.thread_time()
        if not self.disk_only:
            self._check_processes()
        spent = time.thread_time() - started
        if time.monotonic() >= self._next_disk_check:
            self._check_disk()
        return DISK_PAUSE if self.disk_only else max(PAUSE, spent / SHARE)

    def _check_processes(self) -> None:
        processes, memory = self.table.running(), self.limits.memory_mb * MB
        if sum(process.threads for process in processes) > self.limits.processes:
            self.notes.append(f"over the limit of {self.limits.processes} processes and threads")
            self.kill_all()
        elif sum(process.memory for process in processes) > memory and self.table.fair_memory() > memory:
            self.notes.append(f"over the limit of {self.limits.memory_mb} MB of memory")
            self.table.send(max(processes, key=lambda process: process.memory).pid, signal.SIGKILL)

    def _check_disk(self) -> None:
        started = time.monotonic()
        self._used = self.files.disk_usage() - self._copied
        pause = min((time.monotonic() - started) / SHARE, 5)
        # A command that writes nothing more may run, so that the agent can make room.
        if self._used > self._tolerated:
            self.notes.append(f"over the limit of {self.limits.disk_mb} MB of disk")
            self.kill_all()
            self._used = self.files.disk_usage() - self._copied
            self._tolerated = self._used + MB
        self._tolerated = max(self.limits.disk_mb * MB, min(self._tolerated, self._used + MB))
        self._next_disk_check = time.monotonic() + max(DISK_PAUSE, pause)
