"""A sandbox's processes, seen and ended from outside. Standard library only, for the Docker lookout."""

from __future__ import annotations

import ctypes
import os
import re
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from workers.sandboxes.tree import FOLDER, names_in

PAGE = os.sysconf("SC_PAGE_SIZE")
SECONDS_TO_END = 10
PIDFD_SEND_SIGNAL = 424


class Running(NamedTuple):
    pid: int
    parent: int
    session: int
    started: float
    threads: int
    memory: int


class ProcessTable(ABC):
    """Each command leads a session, whose id is its shell's process id."""

    @abstractmethod
    def running(self) -> list[Running]:
        """All but the sandbox's own first process."""

    @abstractmethod
    def command_line(self, pid: int) -> str: ...

    @abstractmethod
    def send(self, pid: int, number: int) -> None: ...

    def fair_memory(self) -> int:
        """Bytes in use, with pages that processes share counted once where the system can tell."""
        return sum(process.memory for process in self.running())

    def close(self) -> None:  # noqa: B027
        pass

    def end_all(self) -> None:
        self._end(lambda processes: processes)

    def end_command(self, session: int, others: Collection[int]) -> None:
        """End a command with all that it started, daemons too, and spare what the `others` started."""
        shell = [process.started for process in self.running() if process.pid == session]
        since = shell[0] if shell else float("inf")

        def started_by_it(processes: list[Running]) -> list[Running]:
            by_pid = {process.pid: process for process in processes}
            eldest = {process: _eldest(process, by_pid) for process in processes}
            return [
                process
                for process, top in eldest.items()
                if top.session == session
                or (top.session not in others and (top.started, top.pid) > (since, session))
            ]

        self._end(started_by_it)

    def _end(self, choose: Callable[[list[Running]], list[Running]]) -> None:
        """Stop them all before killing any, or a forking process would refill each place that is freed."""
        deadline = time.monotonic() + SECONDS_TO_END
        stopped: set[int] = set()
        while (pids := {process.pid for process in choose(self.running())}) and time.monotonic() < deadline:
            for pid in pids - stopped:
                self.send(pid, signal.SIGSTOP)
            if pids <= stopped:
                for pid in pids:
                    self.send(pid, signal.SIGKILL)
                time.sleep(0.002)
            stopped |= pids


def _eldest(process: Running, by_pid: dict[int, Running]) -> Running:
    for _ in by_pid:
        if process.parent not in by_pid:
            break
        process = by_pid[process.parent]
    return process


def _signal(handle: int, number: int) -> None:
    if hasattr(signal, "pidfd_send_signal"):
        signal.pidfd_send_signal(handle, number)
    else:
        # Portable builds of Python, such as uv's, are compiled against a kernel that lacked it.
        ctypes.CDLL(None).syscall(PIDFD_SEND_SIGNAL, handle, number, None, 0)


class Namespace(ProcessTable):
    """Works through the sandbox's own /proc, so it cannot name a process of the host."""

    def __init__(self, root: int) -> None:
        self.proc = os.open("proc", FOLDER, dir_fd=root)

    def close(self) -> None:
        os.close(self.proc)

    def running(self) -> list[Running]:
        found = []
        for name in names_in(self.proc):
            if (
                name.isdigit()
                and name != "1"
                and (fields := self._read(name, "stat").rpartition(b")")[2].split())
            ):
                threads = int(fields[17])
                if fields[0] not in b"ZX" or threads > 1:
                    ids = int(name), int(fields[1]), int(fields[3])
                    found.append(Running(*ids, int(fields[19]), threads, int(fields[21]) * PAGE))
        return found

    def command_line(self, pid: int) -> str:
        words = self._read(str(pid), "cmdline") or self._read(str(pid), "comm")
        return words.replace(b"\0", b" ").decode(errors="replace").strip()

    def fair_memory(self) -> int:
        total = 0
        for process in self.running():
            share = re.search(rb"^Pss:\s+(\d+)", self._read(str(process.pid), "smaps_rollup"), re.MULTILINE)
            total += int(share[1]) * 1024 if share else process.memory
        return total

    def send(self, pid: int, number: int) -> None:
        with suppress(FileNotFoundError, ProcessLookupError):
            handle = os.open(str(pid), FOLDER, dir_fd=self.proc)
            try:
                _signal(handle, number)
            finally:
                os.close(handle)

    def _read(self, pid: str, name: str) -> bytes:
        try:
            with open(os.open(f"{pid}/{name}", os.O_RDONLY, dir_fd=self.proc), "rb", buffering=0) as file:
                return file.read(4096)
        except OSError:
            return b""
