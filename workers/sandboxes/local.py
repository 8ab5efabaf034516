"""What the runtimes without images share. An environment is a folder that serves as a sandbox's root."""

import os
import shutil
import subprocess
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from envhub.domain.blobs import Blobs
from envhub.domain.errors import BuildError, SandboxError
from envhub.domain.task import Task
from workers.sandboxes import preparing
from workers.sandboxes.base import Environment, Limits, Mount, Runtime, Sandbox
from workers.sandboxes.baseline import MAX_FILE_BYTES, environment_in, manifest_in, record_baseline
from workers.sandboxes.live import UNWATCHED, LiveSandbox
from workers.sandboxes.packages import pip_environment
from workers.sandboxes.preparing import HOME, QUIET, SYSTEM_PATH, VENV, WORKDIR, variables
from workers.sandboxes.shelf import Shelf, key_of
from workers.sandboxes.sources import fetch
from workers.sandboxes.tree import Tree, remove_path

PYTHON = Path(os.path.realpath(getattr(sys, "_base_executable", sys.executable)))
ENV = {
    "PATH": f"{VENV}/bin:{HOME}/.local/bin:{SYSTEM_PATH}",
    "HOME": HOME,
    "USER": "agent",
    "VIRTUAL_ENV": VENV,
}


class LocalRuntime(Runtime):
    def __init__(self, home: Path, blobs: Blobs) -> None:
        super().__init__(home, blobs)
        self.shelf = Shelf(home / self.name)

    @abstractmethod
    def enter(self, root: Path, workdir: str, env: Mapping[str, str]) -> LiveSandbox:
        """A build sandbox: it has the network, and changes `root` itself."""

    @abstractmethod
    def branch(
        self, root: Path, folder: Path, environment: Environment, limits: Limits, mounts: Sequence[Mount]
    ) -> LiveSandbox:
        """A sandbox that starts as `root` and keeps what it writes in `folder`."""

    def furnish(self, root: Path) -> None:
        for name in ("tmp", "var/tmp", HOME[1:]):
            (root / name).mkdir(parents=True)

    def unwatched(self) -> list[str]:
        return list(UNWATCHED)

    def build(self, task: Task, say: Callable[[str], None] = lambda _: None) -> Environment:
        if reason := self.cannot_run(task) or (task.source is None and "it has no source"):
            raise BuildError(f"{task.id} cannot run on {self.name}: {reason}.")
        workdir = os.path.normpath(os.path.join("/", task.workdir or WORKDIR))
        key = key_of(self._python_key(task.requirements), task.source, workdir, preparing.set_up_key(task))
        folder = self.shelf.built("environments", key, lambda new: self._assemble(new, task, workdir, say))
        return environment_in(folder, workdir, {"env": variables(ENV, task)}, self.blobs)

    def _assemble(self, folder: Path, task: Task, workdir: str, say: Callable[[str], None]) -> None:
        assert task.source
        root, python = folder / "root", self._python(task.requirements, say) / "root"
        # Only a set-up command could write to the files that a link shares.
        shutil.copytree(
            python, root, symlinks=True, copy_function=shutil.copy2 if task.setup_cmd else link_or_copy
        )
        fetch(task.source, _new_folder(root, workdir), self.shelf, self.blobs, say)
        say("Preparing the repository")
        with self.enter(root, workdir, variables(ENV, task)) as sandbox:
            preparing.set_up(sandbox, task, pip_environment() if task.setup_cmd else {}, say)
            preparing.hide(sandbox, task, folder)
            preparing.cut_history(sandbox, task)
            preparing.compile_sources(sandbox)
        files = Tree.at(root)
        try:
            record_baseline(files, workdir, self.unwatched(), folder)
        finally:
            files.close()

    def _python_key(self, requirements: Sequence[str]) -> str:
        return key_of(str(PYTHON), sys.version, sorted(set(requirements)))

    def _python(self, requirements: Sequence[str], say: Callable[[str], None]) -> Path:
        """A root folder with nothing but a virtual environment."""

        def make(folder: Path) -> None:
            root = folder / "root"
            if requirements:
                shutil.copytree(self._python([], say) / "root", root, symlinks=True)
                say(f"Installing {', '.join(requirements)}")
            else:
                self.furnish(root)
            with self.enter(root, "/tmp", QUIET | ENV) as sandbox:
                if requirements:
                    preparing.install(sandbox, requirements, pip_environment())
                else:
                    command, env = '"$PYTHON" -I -m venv "$VIRTUAL_ENV"', {"PYTHON": str(PYTHON)}
                    preparing.must(sandbox, command, "Making a virtual environment", env)
            if not requirements:
                self._set_pip_apart(root)
            remove_path(root / "tmp")
            (root / "tmp").mkdir()

        return self.shelf.built("pythons", self._python_key(requirements), make)

    @property
    def pip_folder(self) -> Path:
        return self.shelf.home / "pythons" / self._python_key([]) / "pip"

    def pip_inside(self) -> str:
        return str(self.pip_folder)

    def _set_pip_apart(self, root: Path) -> None:
        """pip and setuptools are 1,400 files that would be copied for every environment, or every sandbox."""
        packages = next((root / VENV[1:]).glob("lib/*/site-packages"))
        packages.rename(self.pip_folder)
        packages.mkdir()
        (packages / "pip.pth").write_text(f"{self.pip_inside()}\n")

    def start(self, environment: Environment, limits: Limits, mounts: Sequence[Mount] = ()) -> Sandbox:
        built = self.shelf.folder("environments") / environment.key
        try:
            with ExitStack() as undo:
                folder = undo.enter_context(self.shelf.live())
                pristine = Tree.at(built / "root")
                undo.callback(pristine.close)
                sandbox = self.branch(built / "root", folder, environment, limits, mounts)
                sandbox.folder = folder
                sandbox.cleanup.push(undo.pop_all())
                undo.push(sandbox)
                skip = [*self.unwatched(), *(mount.inside.rstrip("/") for mount in mounts)]
                sandbox.watch(
                    manifest_in(built), lambda p: pristine.read(p, MAX_FILE_BYTES, True), skip, self.blobs
                )
                undo.pop_all()
        except OSError as error:
            raise SandboxError(f"The sandbox did not start: {error}") from error
        return sandbox

    def sweep(self) -> int:
        return len(self.shelf.sweep())


def _new_folder(root: Path, workdir: str) -> Path:
    """A build may have left links in `root`, and they must not lead the worker out of it."""
    folder = root / workdir[1:]
    if folder.resolve() != folder or folder.exists():
        raise BuildError(f"The repository cannot be put at {workdir}, which belongs to the system.")
    return folder


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def copy_root(root: Path, target: Path) -> None:
    """cp is several times faster than shutil, and shares blocks where the file system can."""
    flags = ["-a", "--reflink=auto"] if sys.platform == "linux" else ["-pPR"]
    if (done := subprocess.run(["cp", *flags, root, target], capture_output=True, text=True)).returncode:
        raise SandboxError(f"Cannot copy the environment: {done.stderr.strip()[-500:]}")
