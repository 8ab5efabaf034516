"""Processes that scan, compress and index a large import's episodes while the job reads on.

They are plain subprocesses, because a Celery worker's child may not start a pool. Batches pass through
files, so that neither side ever waits for the other to empty a pipe.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import django
from django.conf import settings

from envhub.domain.errors import EnvhubError

PROCESSES = 2  # with more, reading the files is the slowest part, and each costs memory


class Pool:
    """Its processes start on first use. Results must be fetched in the order in which the work was given."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._numbers = scratch, count()
        self._processes: list[subprocess.Popen[bytes]] = []

    def map(self, function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> Callable[[], list[Any]]:
        """Returns at once, with a function that waits for the results."""
        self._processes = self._processes or [_start() for _ in range(PROCESSES)]
        share = -(-len(calls) // PROCESSES)
        given = []
        for index, process in enumerate(self._processes):
            path = self._scratch / f"batch-{next(self._numbers)}"
            path.write_bytes(pickle.dumps((function, calls[index * share : (index + 1) * share])))
            assert process.stdin
            try:
                process.stdin.write(os.fsencode(path).hex().encode() + b"\n")
            except BrokenPipeError:
                raise _lost(process) from None
            given.append((process, path))
        return lambda: [result for process, path in given for result in _results(process, path)]

    def close(self) -> None:
        for process in self._processes:
            with process:
                process.kill()


def _start() -> subprocess.Popen[bytes]:
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "envhub.settings", "ENVHUB_HOME": str(settings.HOME)}
    env |= {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", __name__]
    return subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True
    )


def _results(process: subprocess.Popen[bytes], path: Path) -> list[Any]:
    assert process.stdout
    if not process.stdout.read(1):
        raise _lost(process)
    results = pickle.loads(path.read_bytes())
    path.unlink()
    if isinstance(results, Exception):
        raise results
    return results


def _lost(process: subprocess.Popen[bytes]) -> EnvhubError:
    return EnvhubError(
        f"One of the import's processes ended with code {process.wait()}. See the worker's log."
    )


def _serve() -> None:
    """Ends when the job does, since its input then closes."""
    done, sys.stdout = sys.stdout.fileno(), sys.stderr
    django.setup()
    # A batch is many small objects with no cycles, which the collector would only walk again and again.
    gc.freeze()
    gc.set_threshold(50_000)
    for line in sys.stdin:
        path = Path(os.fsdecode(bytes.fromhex(line)))
        function, calls = pickle.loads(path.read_bytes())
        try:
            results: Any = [function(*call) for call in calls]
        except EnvhubError as error:
            results = error
        path.write_bytes(pickle.dumps(results))
        os.write(done, b".")


if __name__ == "__main__":
    _serve()
