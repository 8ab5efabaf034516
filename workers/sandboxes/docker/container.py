"""A sandbox in a container. Commands go through the engine, and all else is done from outside."""

import re
import secrets
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from envhub.domain.errors import SandboxError
from workers.sandboxes.base import Limits
from workers.sandboxes.docker.engine import Engine, Stream, failing_as
from workers.sandboxes.live import KILLED, LiveSandbox
from workers.sandboxes.output import Output
from workers.sandboxes.processes import Running
from workers.sandboxes.watchdog import MB

# What installing packages and changing users take. Nothing that reaches the kernel, devices or raw sockets.
CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "NET_BIND_SERVICE"]
# As process 1 a shell cannot be killed from inside, and bash reaps orphans while it waits.
WAIT = "trap '' HUP INT QUIT TERM; while read -r _ || [ $? -gt 128 ]; do :; done"
FIRST_PROCESS = ["/bin/sh", "-c", 'command -v bash >/dev/null && exec bash -c "$0"; eval "$0"', WAIT]
# The engine cuts off a command's background processes from its output, and waits two seconds before it does.
# So `cat` stays for them, and a marked line says when the command itself is over.
WRAPPER = """
read -r mark; echo $$
text=$ENVHUB_COMMAND; unset ENVHUB_COMMAND
cd "$0" 2>/dev/null
shell=$(command -v bash) || shell=/bin/sh
{ "$shell" -c "$text" </dev/null; echo "$mark $?"; } 2>&1 | command -p cat
"""
WRAPPER_PROCESSES = 8
CANNOT_START = 126


class ContainerJob:
    def __init__(self, engine: Engine, execution: str) -> None:
        self.engine, self.execution = engine, execution
        self.stream = Stream(engine.api.exec_start(execution, socket=True))
        self.mark = secrets.token_hex(16).encode()
        self.session, self.held, self.ended = 0, b"", False

    def begin(self) -> None:
        """Where the wrapper cannot start, what the engine says about that becomes the output."""
        with suppress(ConnectionError):
            self.stream.send(self.mark + b"\n")
            while b"\n" not in self.held and (piece := self.stream.receive(120)):
                self.held += piece
        if first := re.match(rb"(\d+)\n", self.held):
            self.session, self.held = int(first[1]), self.held[first.end() :]

    def wait(self, output: Output, seconds: float) -> int | None:
        deadline, room = time.monotonic() + seconds, len(self.mark) + len(" 255\n")
        while not (last := re.search(self.mark + rb" (\d+)\n", self.held)):
            output.add(self.held[:-room])
            self.held = self.held[-room:]
            try:
                piece = self.stream.receive(left) if (left := deadline - time.monotonic()) > 0 else None
            except TimeoutError:
                piece = None
            except ConnectionError:
                piece = b""
            if piece is None:
                return None
            if not piece:
                output.add(self.held)
                return self._exit_code()
            self.held += piece
        output.add(self.held[: last.start()])
        return int(last[1])

    def _exit_code(self) -> int:
        """The wrapper never ran or was killed, so this is no success."""
        self.ended, self.held = True, b""
        with failing_as(SandboxError, "The container ended while a command was running"):
            code = self.engine.api.exec_inspect(self.execution)["ExitCode"]
        return code or (KILLED if self.session else CANNOT_START)

    def release(self) -> None:
        threading.Thread(target=self._discard, name="background output", daemon=True).start()

    def _discard(self) -> None:
        with suppress(OSError):
            while not self.ended and self.stream.receive(None):
                time.sleep(0.005)
        self.stream.close()


class Container(LiveSandbox):
    def __init__(self, engine: Engine, workdir: str, env: Mapping[str, str], limits: Limits) -> None:
        super().__init__(workdir, env, limits)
        self.engine = engine
        self.folder = self.cleanup.enter_context(engine.shelf.live())
        self.id = ""

    def launch(self, image: str, user: str, network: str, mounts: list[Any]) -> int:
        """Returns the first process's id on the engine's machine."""
        limits, engine = self.limits, self.engine
        host = {
            "network_mode": network,
            "mounts": mounts,
            "cap_drop": ["ALL"],
            "cap_add": CAPABILITIES,
            "security_opt": ["no-new-privileges"],
            "mem_limit": limits.memory_mb * MB,
            "memswap_limit": limits.memory_mb * MB,
            "shm_size": limits.memory_mb * MB // 4,
            "pids_limit": limits.processes + WRAPPER_PROCESSES,
            "nano_cpus": int(min(limits.cpus, engine.cores) * 1e9) if limits.cpus else None,
            "ulimits": [
                {"name": name, "soft": value, "hard": value}
                for name, value in (("core", 0), ("fsize", limits.disk_mb * MB))
            ],
            "init": False,
        }
        self.id = engine.create(image, FIRST_PROCESS, self.folder, host, user)
        self.cleanup.callback(engine.start(self.id).close)
        return engine.api.inspect_container(self.id)["State"]["Pid"]

    def spawn(self, command: str, env: dict[str, str]) -> ContainerJob:
        with failing_as(SandboxError, "The container takes no commands"):
            execution = self.engine.api.exec_create(
                self.id,
                ["/bin/sh", "-c", WRAPPER, self.workdir],
                stdin=True,
                environment=env | {"ENVHUB_COMMAND": command},
                workdir="/",
            )
            job = ContainerJob(self.engine, execution["Id"])
            job.begin()
        return job

    def left_running(self) -> list[Running]:
        """Without the wrappers, which may outlast their commands."""
        running, wrappers = self.table.running(), set(self.sessions)
        leaders = {process.pid for process in running if process.pid in wrappers and process.parent == 0}
        return [process for process in running if leaders.isdisjoint((process.pid, process.parent))]

    def halt(self) -> None:
        if self.id:
            self.engine.remove(self.id)
