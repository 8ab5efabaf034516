"""A trusted container that looks into sandboxes for a worker that cannot: one that is not root, or not on the
engine's machine. `docker diff` is no substitute, since it goes by sizes and times that an agent can set."""

import atexit
import io
import pickle
import posixpath
import tarfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from docker.types import Mount

from envhub.domain.errors import SandboxError
from workers.sandboxes.docker.access import LENGTH_BYTES, framed, upper_folder
from workers.sandboxes.docker.engine import Engine, default_image, failing_as
from workers.sandboxes.docker.images import pulled

MODULES = ("tree.py", "processes.py", "docker/access.py")
PROGRAM = (
    "import sys; sys.path.insert(0, '/lookout'); from workers.sandboxes.docker.access import serve; serve()"
)
CAPABILITIES = ["SYS_PTRACE", "DAC_OVERRIDE", "KILL", "CHOWN", "FOWNER"]
SECONDS_TO_ANSWER = 600


class Lookout:
    """Serves one worker process and ends with it. `sample` is any sandbox that no agent has touched yet."""

    def __init__(self, engine: Engine, sample: str) -> None:
        self._lock, self.is_alive = threading.Lock(), True
        host: dict[str, Any] = {"pid_mode": "host", "network_mode": "none", "cap_drop": ["ALL"]}
        host |= {"cap_add": CAPABILITIES, "security_opt": ["no-new-privileges", "label=disable"]}
        with failing_as(SandboxError, "The lookout container did not start"), ExitStack() as undo:
            if upper := upper_folder(engine.run_as_root(sample, "cat", "/proc/self/mountinfo")):
                layers = posixpath.dirname(posixpath.dirname(upper))
                host["mounts"] = [Mount(layers, layers, type="bind", read_only=True)]
            image, owner = pulled(engine, default_image())["Id"], undo.enter_context(engine.shelf.live())
            container = engine.create(image, ["python3", "-I", "-c", PROGRAM], owner, host, user="0")
            undo.callback(engine.remove, container)
            engine.api.put_archive(container, "/", _program())
            self._stream = engine.start(container)
            undo.callback(self._stream.close)
            self._cleanup = undo.pop_all()
        atexit.register(self.close)

    def close(self) -> None:
        self.is_alive = False
        self._cleanup.close()

    def open(self, container: str, pid: int) -> tuple[Any, Any]:
        """Stand-ins for the container's Tree and Namespace."""
        self.ask(container, 0, "open", pid)
        return _Remote(partial(self.ask, container, 0)), _Remote(partial(self.ask, container, 1))

    def ask(self, container: str, part: int, method: str, *arguments: Any) -> Any:
        with self._lock:
            try:
                self._stream.send(framed((container, part, method, arguments)))
                answer = self._receive()
            except BaseException:
                self.close()
                raise
        if isinstance(answer, OSError):
            raise answer
        return answer

    def _receive(self) -> Any:
        data = bytearray()
        while len(data) < LENGTH_BYTES + int.from_bytes(data[:LENGTH_BYTES]):
            if not (piece := self._stream.receive(SECONDS_TO_ANSWER)):
                raise SandboxError(
                    f"The lookout container ended. {default_image()} needs Python 3.9 or later."
                )
            data += piece
        return pickle.loads(data[LENGTH_BYTES:])


class _Remote:
    def __init__(self, ask: Callable[..., Any]) -> None:
        self._ask = ask

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._ask, method)


def _program() -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in MODULES:
            archive.add(Path(__file__).parents[1] / name, f"lookout/workers/sandboxes/{name}")
    return packed.getvalue()
