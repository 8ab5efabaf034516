"""No isolation: commands run on the worker itself, in a copy of the environment."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from envhub.domain.errors import SandboxError
from workers.sandboxes.base import Environment, Limits, Mount
from workers.sandboxes.family import Family
from workers.sandboxes.local import PYTHON, LocalRuntime, copy_root
from workers.sandboxes.preparing import BUILD_LIMITS, HOME, SYSTEM_PATH, VENV
from workers.sandboxes.supervised import SupervisedJob, SupervisedSandbox
from workers.sandboxes.watchdog import MB

OWN_FOLDERS = ("/tests", "/solution", "/logs", HOME, VENV)
ABSOLUTE_PATH = re.compile(r"(?<![\w./~*)}\]-])(/[\w.-]+)+")
# The files by which an editable install points at its repository.
POINTERS = ("*.pth", "*.egg-link", "__editable__*.py")


class ProcessSandbox(SupervisedSandbox):
    """Without a root of its own, it can only redirect the absolute paths that a command spells out."""

    def __init__(
        self, root: Path, workdir: str, env: Mapping[str, str], limits: Limits, mounts: Sequence[Mount]
    ) -> None:
        env = {**env, "PATH": env["PATH"].replace(SYSTEM_PATH, _host_path()), "TMPDIR": f"{root}/tmp"}
        super().__init__(f"{root}{workdir}", env, limits, shutil.which("bash") or "/bin/sh")
        self.root, self.repository, self.fallback_folder = str(root), workdir, str(root)
        self.places = {mount.inside.rstrip("/"): str(mount.host) for mount in mounts}
        self.places |= {name: f"{root}{name}" for name in (*OWN_FOLDERS, workdir) if name != "/tmp"}
        self._links: dict[str, str] = {}
        if sys.platform == "linux":
            self.rlimits["RLIMIT_DATA"] = limits.memory_mb * MB
        try:
            self.launch([str(PYTHON)], self.root, {"WORKER_PATH": os.pathsep.join(_import_path())})
        except SandboxError:
            self.cleanup.close()
            raise
        self.cleanup.callback(self.files.close)
        self.table = Family(self.supervisor.pid, self.sessions)

    def locate(self, path: str) -> str:
        return super().locate(path.removeprefix(self.root))

    def spawn(self, command: str, env: dict[str, str]) -> SupervisedJob:
        env = {name: ABSOLUTE_PATH.sub(self._redirect, value) for name, value in env.items()}
        return super().spawn(ABSOLUTE_PATH.sub(self._redirect, command), env)

    def _redirect(self, match: re.Match[str]) -> str:
        path = match[0]
        for inside, outside in self.places.items():
            if f"{path}/".startswith(f"{inside}/") and not path.startswith(self.root.split()[0]):
                return self._plain(outside) + path.removeprefix(inside)
        top = "/".join(path.split("/")[:3])
        is_own = top.startswith("/tmp/") or os.path.lexists(self.root + top)
        return self._plain(self.root) + path if is_own and not os.path.lexists(top) else path

    def _plain(self, folder: str) -> str:
        """A name for the folder that needs no quoting. The data folder of macOS has a space in it."""
        if re.fullmatch(r"[\w./-]+", folder):
            return folder
        if folder not in self._links:
            link = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="envhub-"))) / "folder"
            link.symlink_to(folder)
            self._links[folder] = str(link)
        return self._links[folder]

    def halt(self) -> None:
        # From here, since a command can kill or stop the supervisor.
        self.table.end_all()
        self.supervisor.kill()
        self.supervisor.wait()


class Process(LocalRuntime):
    name = "process"
    isolates = False

    def unavailable(self) -> str | None:
        return None if shutil.which("bash") else "bash is not on the path. Install it."

    def enter(self, root: Path, workdir: str, env: Mapping[str, str]) -> ProcessSandbox:
        sandbox = ProcessSandbox(root, workdir, env, BUILD_LIMITS, [])
        sandbox.cleanup.callback(_free_scripts, root)
        return sandbox

    def branch(
        self, root: Path, folder: Path, environment: Environment, limits: Limits, mounts: Sequence[Mount]
    ) -> ProcessSandbox:
        copy_root(root, copy := folder / "root")
        for pattern in POINTERS:
            for pointer in (copy / VENV[1:]).glob(f"lib/*/site-packages/{pattern}"):
                pointer.write_bytes(pointer.read_bytes().replace(bytes(root), bytes(copy)))
        return ProcessSandbox(copy, environment.workdir, environment.details["env"], limits, mounts)


def _free_scripts(root: Path) -> None:
    """pip ties scripts to the folder that they were installed in, and each sandbox has another."""
    for script in (root / VENV[1:]).glob("bin/*"):
        if script.is_file() and not script.is_symlink():
            first, _, rest = script.read_bytes().partition(b"\n")
            if first.startswith(b"#!") and bytes(root) in first + rest.partition(b"\n")[0]:
                script.write_bytes(b"#!/usr/bin/env python\n" + rest)


def _host_path() -> str:
    """The worker's own virtual environment is left out, so that a task has only what it asked for."""
    folders = os.environ.get("PATH", SYSTEM_PATH).split(os.pathsep)
    return os.pathsep.join(
        folder for folder in folders if folder != f"{sys.prefix}/bin" or sys.prefix == sys.base_prefix
    )


def _import_path() -> list[str]:
    return [str(Path(__file__).parents[2]), *filter(None, sys.path)]
