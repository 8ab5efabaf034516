"""A sandbox on the worker's own machine, driven through its supervisor."""

import marshal
import os
import socket
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from envhub.domain.errors import SandboxError
from workers.sandboxes.base import Limits
from workers.sandboxes.live import LiveSandbox, readable
from workers.sandboxes.output import Output
from workers.sandboxes.tree import Tree
from workers.sandboxes.watchdog import MB

SECONDS_TO_START = 60
CHUNK = 1 << 16


@cache
def supervisor_source() -> str:
    return Path(__file__).with_name("supervisor.py").read_text()


class SupervisedJob:
    def __init__(self, channel: socket.socket, pipe: int) -> None:
        self.channel, self.pipe = channel, pipe
        self.printing = True
        self.session = 0
        os.set_blocking(pipe, False)

    def next_number(self) -> int:
        line = b""
        while not line.endswith(b"\n"):
            if not (byte := self.channel.recv(1)):
                raise SandboxError("The sandbox ended while a command was running.")
            line += byte
        return int(line)

    def wait(self, output: Output, seconds: float) -> int | None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            ready = readable([self.channel.fileno(), *[self.pipe] * self.printing], left)
            if self.channel.fileno() in ready:
                # No more than a pipe holds: the rest is from what goes on in the background.
                for _ in range(MB // CHUNK):
                    if not self._gather(output):
                        break
                return self.next_number()
            self._gather(output)
        return None

    def _gather(self, output: Output) -> bool:
        try:
            data = os.read(self.pipe, CHUNK)
        except BlockingIOError:
            return False
        output.add(data)
        self.printing = bool(data)
        return self.printing

    def release(self) -> None:
        self.channel.close()
        if self.printing:
            threading.Thread(target=self._discard, name="background output", daemon=True).start()
        else:
            os.close(self.pipe)

    def _discard(self) -> None:
        os.set_blocking(self.pipe, True)
        while os.read(self.pipe, CHUNK):
            time.sleep(0.005)
        os.close(self.pipe)


class SupervisedSandbox(LiveSandbox):
    """The supervisor ends all when its control socket closes, which it does too when the worker is killed."""

    def __init__(self, workdir: str, env: Mapping[str, str], limits: Limits, shell: str) -> None:
        super().__init__(workdir, env, limits)
        self.shell, self.fallback_folder = shell, "/"
        self.rlimits = {"RLIMIT_CORE": 0, "RLIMIT_FSIZE": limits.disk_mb * MB}
        self._sending = threading.Lock()

    def launch(
        self, python: Sequence[str], root: str, env: Mapping[str, str], upper: Path | None = None
    ) -> None:
        """`python` starts an interpreter in the sandbox, to which the sandbox's root folder is `root`."""
        self.control, theirs = socket.socketpair()
        self.cleanup.enter_context(self.control)
        with theirs:
            self.supervisor = subprocess.Popen(
                [*python, "-I", "-S", "-c", "import os; exec(os.environ.pop('SUPERVISOR'))"]
                + [str(theirs.fileno()), root],
                env={**env, "SUPERVISOR": supervisor_source()},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                start_new_session=True,
            )
        self.cleanup.enter_context(self.supervisor)
        handles = (
            socket.recv_fds(self.control, 1, 1)[1]
            if readable([self.control.fileno()], SECONDS_TO_START)
            else []
        )
        if not handles:
            self.supervisor.kill()
            self.control.close()
            complaint = self.supervisor.communicate()[1].decode(errors="replace").strip()
            raise SandboxError(f"The sandbox did not start: {complaint or 'no answer'}")
        os.set_inheritable(handles[0], False)
        self.files = Tree(handles[0], os.open(upper, os.O_RDONLY) if upper else None)

    def spawn(self, command: str, env: dict[str, str]) -> SupervisedJob:
        request = {
            "argv": [self.shell, "-c", command],
            "env": env,
            "folder": self.workdir,
            "fallback": self.fallback_folder,
            "limits": self.rlimits,
        }
        (channel, theirs), (pipe, their_pipe) = socket.socketpair(), os.pipe()
        job = SupervisedJob(channel, pipe)
        try:
            try:
                with self._sending:
                    socket.send_fds(self.control, [b"c"], [theirs.fileno(), their_pipe])
            finally:
                theirs.close()
                os.close(their_pipe)
            channel.sendall(marshal.dumps(request))
            channel.shutdown(socket.SHUT_WR)
            job.session = job.next_number()
        except BaseException:
            job.release()
            raise
        return job

    def kill_all(self) -> None:
        with self._sending:
            self.control.send(b"k")

    def halt(self) -> None:
        self.control.shutdown(socket.SHUT_RDWR)
        # Its standard error ends with it, and unlike `wait` this needs no polling.
        if self.supervisor.stderr and not readable([self.supervisor.stderr.fileno()], 30):
            self.supervisor.kill()
        with suppress(subprocess.TimeoutExpired):
            self.supervisor.wait(30)
