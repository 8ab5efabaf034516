"""The processes of a sandbox that has no namespace: all that descend from its supervisor."""

import os
from collections.abc import Collection
from contextlib import suppress

import psutil

from workers.sandboxes.processes import ProcessTable, Running


class Family(ProcessTable):
    """On Linux the supervisor adopts orphans. Elsewhere only their session tells, if they kept it."""

    def __init__(self, supervisor: int, sessions: Collection[int]) -> None:
        self.supervisor, self.sessions = supervisor, sessions

    def running(self) -> list[Running]:
        found = []
        for process in self._members():
            with suppress(psutil.Error, OSError), process.oneshot():
                if process.status() != psutil.STATUS_ZOMBIE:
                    ids = process.pid, process.ppid(), os.getsid(process.pid)
                    found.append(
                        Running(*ids, process.create_time(), process.num_threads(), process.memory_info().rss)
                    )
        return found

    def _members(self) -> set[psutil.Process]:
        members: set[psutil.Process] = set()
        with suppress(psutil.Error):
            members.update(psutil.Process(self.supervisor).children(recursive=True))
        if not psutil.LINUX:
            for process in psutil.process_iter():
                with suppress(OSError):
                    if os.getsid(process.pid) in self.sessions:
                        members.add(process)
        return members

    def command_line(self, pid: int) -> str:
        with suppress(psutil.Error):
            return " ".join(psutil.Process(pid).cmdline())
        return ""

    def send(self, pid: int, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
