"""What all sandboxes do alike. A runtime adds how one starts, runs a command and ends."""

import logging
import posixpath
import secrets
import select
import stat
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Protocol

from envhub.domain.blobs import Blobs
from envhub.domain.change import REGULAR, Change
from envhub.domain.errors import SandboxError
from workers.sandboxes.base import AGENT_STATE, MAX_OUTPUT, Limits, Result, Sandbox
from workers.sandboxes.baseline import Manifest
from workers.sandboxes.observer import Observer
from workers.sandboxes.output import Output
from workers.sandboxes.processes import ProcessTable, Running
from workers.sandboxes.tree import Tree
from workers.sandboxes.watchdog import PAUSE, Watchdog

log = logging.getLogger(__name__)

KILLED = 137
MAX_READ = 256 << 20
# Linux takes no longer argument than 128 kB.
MAX_ARGUMENT = 100_000
UNWATCHED = (
    *("/proc", "/sys", "/dev", AGENT_STATE, "/root/.cache", "/home/agent/.cache"),
    *(f"/tmp/pytest-of-{user}" for user in ("root", "agent", "unknown")),
)


class Job(Protocol):
    """A command under way."""

    session: int

    def wait(self, output: Output, seconds: float) -> int | None:
        """Gather output until the command ends and return its exit code, or None when the time is up."""

    def release(self) -> None:
        """From now on, throw away what its background processes print."""


def readable(handles: Collection[int], seconds: float) -> list[int]:
    events = select.poll()
    for handle in handles:
        events.register(handle, select.POLLIN)
    return [handle for handle, _ in events.poll(min(max(seconds, 0), 3600) * 1000)]


class LiveSandbox(Sandbox):
    """A subclass sets `files` and `table`, and pushes on `cleanup` whatever undoes its start."""

    files: Tree
    table: ProcessTable
    folder: Path  # the worker's, for as long as the sandbox lives

    def __init__(self, workdir: str, env: Mapping[str, str], limits: Limits) -> None:
        self.workdir = self.repository = workdir
        self.env, self.limits = dict(env), limits
        self.cleanup = ExitStack()
        self.sessions: list[int] = []
        self._observer: Observer | None = None
        self._watchdog: Watchdog | None = None
        self._closed = threading.Event()
        self._closing, self._observing = threading.Lock(), threading.Lock()
        self._idle, self._users = threading.Condition(), 0

    @abstractmethod
    def spawn(self, command: str, env: dict[str, str]) -> Job: ...

    @abstractmethod
    def halt(self) -> None:
        """End every process, the sandbox's own included."""

    def kill_all(self) -> None:
        self.table.end_all()

    def watch(
        self,
        manifest: Manifest,
        original: Callable[[str], bytes | None],
        skip: Collection[str],
        blobs: Blobs,
        disk_only: bool = False,
    ) -> None:
        self._observer = Observer(self.files, manifest, original, self.repository, skip, blobs)
        self._watchdog = Watchdog(self.files, self.table, self.limits, self.kill_all, disk_only)
        threading.Thread(target=self._patrol, args=[self._watchdog], name="watchdog", daemon=True).start()

    def _patrol(self, watchdog: Watchdog) -> None:
        pause = PAUSE
        while not self._closed.wait(pause):
            try:
                with self._open():
                    pause = watchdog.check()
            except SandboxError as error:
                log.info("The watchdog cannot look: %s", error)
                pause = 1

    @contextmanager
    def _open(self) -> Iterator[None]:
        """Keeps `close` from releasing handles in use, whose numbers could go to files of the host."""
        with self._idle:
            if self._closed.is_set():
                raise SandboxError("The sandbox is closed.")
            self._users += 1
        try:
            yield
        except OSError as error:
            raise SandboxError(f"The sandbox failed: {error}") from error
        finally:
            with self._idle:
                self._users -= 1
                self._idle.notify_all()

    def run(
        self,
        command: str,
        *,
        timeout: float,
        env: Mapping[str, str] | None = None,
        max_output: int = MAX_OUTPUT,
    ) -> Result:
        if "\0" in command:
            return Result("Not run: a command cannot hold a NUL character.\n", 2, 0)
        if self._watchdog and self._watchdog.disk_is_exhausted:
            return Result(f"Not run: far over the limit of {self.limits.disk_mb} MB of disk.\n", KILLED, 0)
        text = command.encode(errors="replace")
        if len(text) <= MAX_ARGUMENT:
            return self._run(text.decode(), timeout, self.env | dict(env or {}), Output(max_output))
        script = f"/tmp/command-{secrets.token_hex(6)}"
        self.write(script, text)
        return self.run(
            f'eval "$(cat {script}; rm {script})"', timeout=timeout, env=env, max_output=max_output
        )

    def _run(self, command: str, timeout: float, env: dict[str, str], output: Output) -> Result:
        started = time.monotonic()
        notes = self._watchdog.notes if self._watchdog else []
        noted = len(notes)
        with self._open():
            job = self.spawn(command, env)
            self.sessions += [job.session] if job.session else []
            try:
                code = job.wait(output, timeout)
                if code is None:
                    self.table.end_command(job.session, set(self.sessions) - {job.session})
                    job.wait(output, 5)
            except (OSError, SandboxError):
                if not self._closed.is_set():
                    raise
                code = KILLED
            finally:
                job.release()
        text = output.text() + "".join(f"\n[killed: {note}]\n" for note in dict.fromkeys(notes[noted:]))
        seconds = time.monotonic() - started
        return Result(text, KILLED if code is None else code, seconds, code is None, output.left_out > 0)

    def locate(self, path: str) -> str:
        return posixpath.join(self.repository, path)

    def write(self, path: str, data: bytes, mode: int = REGULAR) -> None:
        with self._open():
            self.files.write(self.locate(path), data, mode, self._has_own_link(path))

    def read(self, path: str) -> bytes | None:
        with self._open():
            return self.files.read(self.locate(path), MAX_READ)

    def remove(self, path: str) -> None:
        with self._open():
            self.files.remove(self.locate(path), self._has_own_link(path))

    def _has_own_link(self, path: str) -> bool:
        """Links of the starting state, such as /bin, are followed. Those of the agent must not steer us."""
        if self._observer is None:
            return True
        entries = map(self._observer.manifest.entry, map(str, PurePosixPath(self.locate(path)).parents))
        return any(entry and stat.S_ISLNK(entry.mode) for entry in entries)

    def observe(self) -> list[Change]:
        with self._open(), self._observing:
            return self._observer.since_last_look() if self._observer else []

    def changes(self) -> list[Change]:
        with self._open(), self._observing:
            return self._observer.since_baseline() if self._observer else []

    def processes(self) -> list[str]:
        with self._open():
            lines = [self.table.command_line(process.pid) for process in self.left_running()]
        return [line for line in lines if line]

    def left_running(self) -> list[Running]:
        return self.table.running()

    def close(self) -> None:
        with self._closing:
            with self._idle:
                if self._closed.is_set():
                    return
                self._closed.set()
            try:
                self.halt()
            except (OSError, SandboxError) as error:
                log.warning("A sandbox did not end when told to: %s", error)
            with self._idle:
                self._idle.wait_for(lambda: not self._users)
            try:
                self.cleanup.close()
            except (OSError, SandboxError) as error:
                log.warning("A sandbox's files are left for the next sweep: %s", error)
