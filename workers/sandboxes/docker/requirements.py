"""Installs requirements in a build container. They arrive as files where they can, so that an engine needs no
network of its own and the index's credentials stay on the worker."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from envhub.domain.errors import BuildError
from workers.sandboxes.docker.container import Container
from workers.sandboxes.packages import download_wheels, pip_environment, pip_paths
from workers.sandboxes.preparing import install, must

WHEELS, SETTINGS = "/tmp/envhub-wheels", "/tmp/envhub-pip"
DESCRIBE = """python -I -c 'import json, platform as p
print(json.dumps([p.python_version(), p.machine(), p.libc_ver()]))'"""


def install_in(sandbox: Container, requirements: Sequence[str], say: Callable[[str], None]) -> None:
    say(f"Installing {', '.join(requirements)}")
    python, machine, (libc, version) = json.loads(must(sandbox, DESCRIBE, "Starting Python").splitlines()[-1])
    (folder := sandbox.folder / "wheels").mkdir()
    complaint = download_wheels(requirements, python, _platforms(machine, libc, version), folder)
    for file in folder.iterdir():
        sandbox.write(f"{WHEELS}/{file.name}", file.read_bytes())
    try:
        if complaint:
            raise BuildError(
                f"The engine has no network, and the requirements cannot be fetched for it: {complaint}"
            )
        install(sandbox, requirements, {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": WHEELS})
    except BuildError:
        if not sandbox.engine.has_network:
            raise
        with pip_variables(sandbox) as env:
            install(sandbox, requirements, env)
    sandbox.remove(WHEELS)


@contextmanager
def pip_variables(sandbox: Container) -> Iterator[dict[str, str]]:
    """The worker's pip settings, with the files that they name copied in for as long as they are needed."""
    env = pip_environment() if sandbox.engine.has_network else {"PIP_RETRIES": "0"}
    for number, path in enumerate(filter(Path.is_file, pip_paths()) if sandbox.engine.has_network else []):
        sandbox.write(f"{SETTINGS}/{number}", path.read_bytes())
        env = {name: f"{SETTINGS}/{number}" if value == str(path) else value for name, value in env.items()}
    yield env
    sandbox.remove(SETTINGS)


def _platforms(machine: str, libc: str, version: str) -> list[str]:
    if libc != "glibc":
        return [f"musllinux_1_{minor}_{machine}" for minor in (2, 1)]
    newer = [f"manylinux_2_{minor}_{machine}" for minor in range(int(version.split(".")[1]), 4, -1)]
    return [*newer, f"manylinux2014_{machine}"]
