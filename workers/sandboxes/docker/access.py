"""Reaches a container's files and processes from the engine's own machine, running nothing inside it.

The worker calls this directly where it may. Otherwise `serve` runs in the lookout container, so this module
needs only the standard library and two others that are copied there with it.
"""

from __future__ import annotations

import os
import pickle
import re
import sys
import threading
from typing import Any

from workers.sandboxes.processes import Namespace
from workers.sandboxes.tree import Tree

LENGTH_BYTES = 8


def upper_folder(mountinfo: str) -> str:
    """Where the overlay at / keeps what is written. Empty for another storage driver."""
    found = re.search(r"^\S+ \S+ \S+ \S+ / .* - overlay .*[ ,]upperdir=([^,\n]+)", mountinfo, re.MULTILINE)
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), found[1]) if found else ""


def open_container(container: str, pid: int) -> tuple[Tree, Namespace]:
    with open(f"/proc/{pid}/mountinfo") as file:
        mountinfo = file.read()
    if container not in mountinfo:
        raise ProcessLookupError(f"Process {pid} is not that of container {container[:12]}.")
    files = Tree.at(f"/proc/{pid}/root")
    try:
        if upper := upper_folder(mountinfo):
            files.upper = os.open(upper, os.O_RDONLY)
        return files, Namespace(files.root)
    except OSError:
        files.close()
        raise


def close_container(files: Tree, table: Namespace) -> None:
    table.close()
    # Whoever lets go of an overlay last waits while its whole disk is synced.
    threading.Thread(target=files.close, name="unmount").start()


def framed(message: Any) -> bytes:
    packed = pickle.dumps(message, protocol=4)
    return len(packed).to_bytes(LENGTH_BYTES, "big") + packed


def serve() -> None:
    """Answer (container, part, method, arguments) until the worker closes standard input."""
    opened: dict[str, tuple[Tree, Namespace]] = {}
    while length := sys.stdin.buffer.read(LENGTH_BYTES):
        container, part, method, arguments = pickle.loads(
            sys.stdin.buffer.read(int.from_bytes(length, "big"))
        )
        answer = None
        try:
            if method == "open":
                opened[container] = open_container(container, *arguments)
            elif method == "close":
                close_container(*opened.pop(container))
            else:
                answer = getattr(opened[container][part], method)(*arguments)
        except Exception as error:
            answer = error if isinstance(error, OSError) else OSError(repr(error))
        sys.stdout.buffer.write(framed(answer))
        sys.stdout.buffer.flush()
