"""The connection to a Docker engine, and the containers that this installation keeps on it."""

import os
import re
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.types import LogConfig
from requests import RequestException

from envhub.domain.errors import InfrastructureError, SandboxError
from envhub.home import secret
from workers.sandboxes.shelf import Shelf, key_of

DEFAULT_IMAGE = "python:3.11-bookworm"
INSTALLATION, OWNER = "envhub.installation", "envhub.owner"
FRAME_HEADER = struct.Struct(">BxxxL")


def default_image() -> str:
    return os.environ.get("ENVHUB_DOCKER_IMAGE") or DEFAULT_IMAGE


@contextmanager
def failing_as(kind: type[InfrastructureError], what: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, RequestException, OSError) as error:
        raise kind(f"{what}: {getattr(error, 'explanation', None) or error}") from error


class Stream:
    """The standard streams of a container or command. Nothing may be printed before our first `send`,
    or it would be lost in the HTTP client's buffer."""

    def __init__(self, hijacked: Any) -> None:
        self.hijacked, self.socket = hijacked, getattr(hijacked, "_sock", hijacked)
        self._received = bytearray()

    def send(self, data: bytes) -> None:
        self.socket.settimeout(None)
        self.socket.sendall(data)

    def receive(self, seconds: float | None) -> bytes:
        """The next piece of output, or b"" at its end. Raises TimeoutError."""
        self.socket.settimeout(None if seconds is None else min(max(seconds, 0.001), 1e6))
        while True:
            if len(self._received) >= FRAME_HEADER.size:
                end = FRAME_HEADER.size + FRAME_HEADER.unpack_from(self._received)[1]
                if len(self._received) >= end:
                    piece = bytes(self._received[FRAME_HEADER.size : end])
                    del self._received[:end]
                    if piece:
                        return piece
                    continue
            if not (data := self.socket.recv(1 << 16)):
                return b""
            self._received += data

    def close(self) -> None:
        with suppress(OSError, AttributeError):
            self.hijacked._response.close()
        self.socket.close()


class Engine:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self._clients: dict[int, docker.APIClient] = {}

    @property
    def api(self) -> docker.APIClient:
        """A forked worker must not share its parent's connections."""
        if os.getpid() not in self._clients:
            self._clients[os.getpid()] = docker.from_env(timeout=600, max_pool_size=32).api
        return self._clients[os.getpid()]

    @cached_property
    def installation(self) -> str:
        return key_of(secret(self.shelf.folder("") / "installation"))[:12]

    @cached_property
    def cores(self) -> int:
        return self.api.info()["NCPU"]

    @cached_property
    def has_network(self) -> bool:
        return any(network["Name"] == "bridge" for network in self.api.networks(names=["bridge"]))

    def inspect_image(self, name: str) -> dict[str, Any] | None:
        try:
            return self.api.inspect_image(name)
        except NotFound:
            return None

    def create(
        self, image: str, command: list[str], owner: Path, host: dict[str, Any], user: str = ""
    ) -> str:
        """`command` must end with its standard input. Then the container goes when its worker does."""
        config = self.api.create_host_config(auto_remove=True, log_config=LogConfig(type="none"), **host)
        return self.api.create_container(
            image,
            entrypoint=command[:1],
            command=command[1:],
            user=user or None,
            stdin_open=True,
            hostname=None if host["network_mode"] == "host" else "sandbox",
            labels={INSTALLATION: self.installation, OWNER: owner.name},
            healthcheck={"test": ["NONE"]},
            host_config=config,
            use_config_proxy=False,
        )["Id"]

    def start(self, container: str) -> Stream:
        stream = Stream(self.api.attach_socket(container, {"stdin": 1, "stdout": 1, "stream": 1}))
        try:
            self.api.start(container)
        except BaseException:
            stream.close()
            raise
        return stream

    def run_as_root(self, container: str, *command: str) -> str:
        """For short commands of ours, in a container that no agent has touched."""
        execution = self.api.exec_create(container, list(command), user="0")
        return self.api.exec_start(execution["Id"]).decode(errors="replace")

    def remove(self, container: str) -> None:
        """Returns when it is gone, though the engine may have begun to remove it by itself."""
        with failing_as(SandboxError, "Cannot remove a container"), suppress(NotFound):
            for _ in range(600):
                try:
                    return self.api.remove_container(container, force=True, v=True)
                except APIError as error:
                    if error.status_code != 409:
                        raise
                time.sleep(0.05)
        return None

    def sweep(self) -> set[str]:
        ours = self.api.containers(all=True, filters={"label": f"{INSTALLATION}={self.installation}"})
        dead = {one["Id"]: one["Labels"].get(OWNER, "?") for one in ours}
        dead = {container: owner for container, owner in dead.items() if not self.shelf.is_alive(owner)}
        for container in dead:
            self.remove(container)
        return set(dead.values())

    def path_of(self, path: Path) -> str | None:
        """The engine's name for a folder of the worker's. None if the worker's own container holds it."""
        if self._own_mounts is None:
            return str(path)
        for inside, outside in sorted(self._own_mounts.items(), reverse=True):
            if outside and path.is_relative_to(inside):
                return str(outside / path.relative_to(inside))
        return None

    @cached_property
    def _own_mounts(self) -> dict[str, Path | None] | None:
        """None unless the worker is itself a container of this engine."""
        with suppress(FileNotFoundError, NotFound):
            mounts = Path("/proc/self/mountinfo").read_text()
            if own := re.search(r"/([0-9a-f]{64})/hostname /etc/hostname ", mounts):
                listed = self.api.inspect_container(own[1])["Mounts"]
                return {one["Destination"]: Path(one["Source"]) if one["Source"] else None for one in listed}
        return None
