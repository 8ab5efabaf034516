"""Runs in the sandbox, with the standard library alone: `launcher.py FOLDER`.

It starts the agent and forwards a loopback port to the gateway's socket in FOLDER. It ends with the
agent, so that it is never among the processes left running.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from string import Template


def in_background(work: Callable[..., None], *args: object) -> None:
    threading.Thread(target=work, args=args, daemon=True).start()


def connect() -> socket.socket:
    gateway = socket.socket(socket.AF_UNIX)
    gateway.connect("gateway.sock")
    return gateway


def copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def forward(client: socket.socket) -> None:
    with client, contextlib.suppress(OSError), connect() as gateway:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        in_background(copy, client, gateway)
        copy(gateway, client)


def serve(listener: socket.socket) -> None:
    while True:
        in_background(forward, listener.accept()[0])


def kill_family(pid: int) -> None:
    """Agents give each command a session of its own, so a signal to their group would miss those."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                    kill_family(int(stat.parent.name))
        os.kill(pid, signal.SIGKILL)


def kill_when_told(gateway: socket.socket, pid: int) -> None:
    with contextlib.suppress(OSError):
        gateway.sendall(b"GET /until-stopped HTTP/1.1\r\n\r\n")
        gateway.recv(1)
    kill_family(pid)


def main(folder: str) -> int:
    repository = os.getcwd()
    os.chdir(folder)  # the path of a socket may not be long
    plan = json.loads(Path("launch.json").read_bytes())
    listener = socket.create_server(("127.0.0.1", 0))
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    env = os.environ | plan["env"] | {name: address + path for name, path in plan["addresses"].items()}
    env |= {name: Template(value).safe_substitute(env) for name, value in plan["settings"].items()}
    os.makedirs(env["ENVHUB_STATE"], exist_ok=True)
    in_background(serve, listener)
    gateway = connect()
    agent = subprocess.Popen(["sh", "-c", plan["command"]], cwd=repository, env=env, stdin=subprocess.DEVNULL)
    in_background(kill_when_told, gateway, agent.pid)
    code = agent.wait()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
