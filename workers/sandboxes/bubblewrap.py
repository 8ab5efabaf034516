"""Sandboxes in Linux namespaces: the host's programs read-only, the rest an overlay on the environment."""

import os
import re
import shutil
import site
import stat
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from workers.sandboxes.base import Environment, Limits, Mount
from workers.sandboxes.local import PYTHON, LocalRuntime, copy_root
from workers.sandboxes.packages import pip_paths
from workers.sandboxes.preparing import BUILD_LIMITS, HOME, SYSTEM_PATH
from workers.sandboxes.processes import Namespace
from workers.sandboxes.supervised import SupervisedSandbox
from workers.sandboxes.tree import remove_path
from workers.sandboxes.watchdog import MB

PROGRAM_FOLDERS = [Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")]
# Of /etc, only what programs need and nobody keeps a secret in.
SYSTEM_FILES = ("/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs", "/nix/store")
PACKAGE_FOLDERS = ("lib*/python*/*-packages", "local/lib*/python*/*-packages")
COPIED_FILES = ("os-release", "mime.types", "protocols", "services")
NETWORK_FILES = ("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/pki", "/etc/ca-certificates")
DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
OWN_FILES = {
    "passwd": f"agent:x:1000:1000::{HOME}:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    "group": "agent:x:1000:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
INSTALL = "Install it: apt install bubblewrap, dnf install bubblewrap, or pacman -S bubblewrap."
ALLOW = (
    "It needs unprivileged user namespaces. On Ubuntu 24.04 and later, load AppArmor's bwrap-userns-restrict "
    "profile; elsewhere see the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone. "
    "Inside a container, use the docker runtime."
)


class Bubblewrap(LocalRuntime):
    name = "bubblewrap"

    def unavailable(self) -> str | None:
        if sys.platform != "linux":
            return "bubblewrap runs only on Linux. Use the docker runtime."
        if not shutil.which("bwrap"):
            return f"bubblewrap is not installed. {INSTALL}"
        failure = self._probe(overlay=False)
        return f"bubblewrap cannot start ({failure}). {ALLOW}" if failure else None

    @cached_property
    def has_overlay(self) -> bool:
        """bubblewrap 0.11 brought overlays, and not every file system can carry one."""
        return "--overlay" in _options() and not self._probe(overlay=True)

    def _probe(self, overlay: bool) -> str:
        with self.shelf.live() as folder:
            self.furnish(root := folder / "root")
            layout = _overlay(root, folder) if overlay else ["--bind", str(root), "/"]
            command = [
                *self._command(layout, BUILD_LIMITS, []),
                str(PYTHON),
                "-ISc",
                "open('/tmp/probe', 'w')",
            ]
            done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        return (done.stderr.strip() or f"exit code {done.returncode}") if done.returncode else ""

    def furnish(self, root: Path) -> None:
        super().furnish(root)
        (root / "etc").mkdir()
        for name, text in OWN_FILES.items():
            (root / "etc" / name).write_text(text)
        for name in COPIED_FILES:
            if os.access(f"/etc/{name}", os.R_OK):
                shutil.copyfile(f"/etc/{name}", root / "etc" / name)
        for folder in PROGRAM_FOLDERS:
            if folder.is_symlink():
                (root / folder.name).symlink_to(folder.readlink())

    def unwatched(self) -> list[str]:
        return [*super().unwatched(), *map(str, _shared()), self.pip_inside()]

    def pip_inside(self) -> str:
        return "/opt/pip"

    def enter(self, root: Path, workdir: str, env: Mapping[str, str]) -> SupervisedSandbox:
        network = [Path(path) for path in NETWORK_FILES if os.path.exists(path)]
        # A certificate inside a folder that is shared already cannot be mounted again.
        paths = [path for path in [*network, *pip_paths()] if not _within(path, _shared())]
        mounts = [Mount(path, str(path)) for path in paths if not _within(path.parent, paths)]
        return self._launch(
            ["--share-net", "--bind", str(root), "/"], root.parent, workdir, env, BUILD_LIMITS, mounts
        )

    def branch(
        self, root: Path, folder: Path, environment: Environment, limits: Limits, mounts: Sequence[Mount]
    ) -> SupervisedSandbox:
        layout = _overlay(root, folder) if self.has_overlay else _copy(root, folder)
        return self._launch(layout, folder, environment.workdir, environment.details["env"], limits, mounts)

    def _launch(
        self,
        layout: list[str],
        folder: Path,
        workdir: str,
        env: Mapping[str, str],
        limits: Limits,
        mounts: Sequence[Mount],
    ) -> SupervisedSandbox:
        sandbox = SupervisedSandbox(workdir, env, limits, shutil.which("bash", path=SYSTEM_PATH) or "/bin/sh")
        sandbox.rlimits["RLIMIT_DATA"] = limits.memory_mb * MB
        if _counts_processes_by_namespace():
            # Above the limit, so that the watchdog sees it passed. The kernel exempts root from this one.
            sandbox.rlimits["RLIMIT_NPROC"] = limits.processes + 32
        try:
            sandbox.cleanup.callback(remove_path, folder / "devices")
            command = self._command(layout, limits, mounts) + _own_devices(folder / "devices")
            sandbox.launch(
                [*command, "--", str(PYTHON)], "/", {}, folder / "upper" if "--overlay" in layout else None
            )
        except BaseException:
            sandbox.cleanup.close()
            raise
        # Whoever lets go of an overlay last waits while its whole disk is synced.
        sandbox.cleanup.callback(threading.Thread(target=sandbox.files.close, name="unmount").start)
        sandbox.table = Namespace(sandbox.files.root)
        sandbox.cleanup.callback(sandbox.table.close)
        return sandbox

    def _command(self, layout: list[str], limits: Limits, mounts: Sequence[Mount]) -> list[str]:
        command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user", "--as-pid-1"]
        command += ["--uid", "1000", "--gid", "1000", "--cap-drop", "ALL", "--hostname", "sandbox", *layout]
        command += ["--disable-userns"] * ("--disable-userns" in _options())
        for path in _shared():
            command += ["--ro-bind", str(path), str(path)]
        command += ["--ro-bind-try", str(self.pip_folder), self.pip_inside()]
        for path in self._covered:
            command += ["--tmpfs", str(path), "--remount-ro", str(path)]
        for mount in mounts:
            command += ["--ro-bind", str(mount.host), mount.inside]
        size = ["--size", str(limits.memory_mb * MB // 4)] * ("--size" in _options())
        command += ["--proc", "/proc", "--dev", "/dev", *size, "--tmpfs", "/dev/shm", "--remount-ro", "/dev"]
        # Root owns the kernel's settings even without a capability.
        return [*command, *["--remount-ro", "/proc"] * (os.geteuid() == 0)]

    @cached_property
    def _covered(self) -> list[Path]:
        """Private folders that lie within the shared ones, as a checkout in /usr/src does."""
        private = [self.home.parent, self.home, Path(__file__).parents[2], Path.home(), Path(sys.prefix)]
        private += map(Path, [*site.getsitepackages([sys.base_prefix]), "/usr/local/etc"])
        # Among the machine's Python packages may be a later release of the task's, with the fix in it.
        private += (path for pattern in PACKAGE_FOLDERS for path in Path("/usr").glob(pattern))
        found = {path.resolve() for path in private if path.is_dir()}
        found = {path for path in found if _within(path, _shared()) and not PYTHON.is_relative_to(path)}
        return sorted(path for path in found if not _within(path.parent, list(found)))


@cache
def _shared() -> list[Path]:
    """What every sandbox sees of the host. The worker's Python may lie in a home folder, as pyenv's does."""
    system = [folder for folder in PROGRAM_FOLDERS if not folder.is_symlink()]
    prefixes = dict.fromkeys([Path(sys.base_prefix).resolve(), Path(sys.base_prefix)])
    python = [PYTHON, *(prefix / name for prefix in prefixes for name in ("lib", "lib64", "include"))]
    paths = [*system, *map(Path, SYSTEM_FILES), *(path for path in python if not _within(path, system))]
    return [path for path in paths if path.exists()]


def _own_devices(folder: Path) -> list[str]:
    """Root owns the host's /dev/null too, and could change its mode from inside. So it gets copies."""
    options = []
    if os.geteuid() == 0 and not os.statvfs(folder.parent).f_flag & os.ST_NODEV:
        folder.mkdir()
        with suppress(PermissionError):
            for name in DEVICES:
                os.mknod(folder / name, stat.S_IFCHR | 0o666, os.stat(f"/dev/{name}").st_rdev)
                options += ["--dev-bind", str(folder / name), f"/dev/{name}"]
    return options


def _within(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _overlay(root: Path, folder: Path) -> list[str]:
    (folder / "upper").mkdir()
    (folder / "work").mkdir()
    return ["--overlay-src", str(root), "--overlay", str(folder / "upper"), str(folder / "work"), "/"]


def _copy(root: Path, folder: Path) -> list[str]:
    copy_root(root, folder / "root")
    return ["--bind", str(folder / "root"), "/"]


@cache
def _options() -> frozenset[str]:
    return frozenset(subprocess.run(["bwrap", "--help"], capture_output=True, text=True).stdout.split())


def _counts_processes_by_namespace() -> bool:
    """Before Linux 5.14 the count took in every process of the worker's user."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)
