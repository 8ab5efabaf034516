import copy
from functools import cache

import pytest

from envhub.domain.task import Task
from tests.support.runtimes import runtime_named, source_of
from workers.sandboxes.base import Limits

FILES = {
    "calc/__init__.py": "",
    "calc/core.py": "def add(a, b):\n    return a - b\n",
    "calc/data/table.bin": b"\0\1\2",
    "tests/test_core.py": "from calc.core import add\n\n\ndef test_add():\n    assert add(1, 1) == 2\n",
    "run.sh": "#!/bin/sh\necho ran\n",
    ".gitignore": "*.bin\n",
}
# Each runtime, and each other way in which it can work.
VARIANTS = {
    "bubblewrap": {},
    "bubblewrap-copy": {"has_overlay": False},
    "docker": {},
    "docker-lookout": {"looks_directly": False},
    "process": {},
}


@cache
def variant(name):
    runtime = copy.copy(runtime_named(name.partition("-")[0]))
    vars(runtime).update(VARIANTS[name])
    return runtime


@pytest.fixture(params=VARIANTS)
def runtime(request):
    return variant(request.param)


@pytest.fixture
def make_task(runtime):
    def make(files=FILES, **fields):
        fields = {"source": source_of(files, runtime.blobs)} | fields
        return Task(id="calc", statement="Fix add.", **fields)

    return make


@pytest.fixture
def start(runtime, make_task):
    started = []

    def start(mounts=(), task=None, **limits):
        started.append(runtime.start(runtime.build(task or make_task()), Limits(**limits), mounts))
        return started[-1]

    yield start
    for sandbox in started:
        sandbox.close()


@pytest.fixture
def sandbox(start):
    return start()


@pytest.fixture
def sh():
    """The output of a command that must succeed."""

    def run(sandbox, command, **options):
        result = sandbox.run(command, timeout=120, **options)
        assert result.exit_code == 0, result.output
        return result.output.strip()

    return run
