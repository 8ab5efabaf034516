"""The steps of a build that run in a build sandbox, the same on every runtime."""

import os
import posixpath
import shlex
import stat
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from envhub.domain.errors import BuildError
from envhub.domain.task import Task
from workers.sandboxes.base import Limits, Sandbox
from workers.sandboxes.baseline import HIDDEN, Manifest, add_to_zip, is_no_cache
from workers.sandboxes.live import LiveSandbox
from workers.sandboxes.packages import without_credentials
from workers.sandboxes.tree import Entry, Tree

WORKDIR, VENV, HOME = "/workspace", "/opt/venv", "/home/agent"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
BUILD_SECONDS = 3600
BUILD_LIMITS = Limits(memory_mb=16_384, processes=4096, disk_mb=65_536)
LOG_TAIL = 4000
# With no network, pip would otherwise spend minutes on retries before it tells an agent so.
QUIET = {
    "LANG": "C.UTF-8",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    "PIP_RETRIES": "0",
}

APPLY_PATCH = """
export GIT_CEILING_DIRECTORIES=$(dirname "$PWD")
git apply --whitespace=nowarn "$PATCH" || patch --batch --forward --no-backup-if-mismatch -p1 -i "$PATCH"
"""

# A new repository has no object of the old one. Bytecode goes too: it may predate a planted bug.
ONE_COMMIT = """
set -e
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_AUTHOR_DATE='2000-01-01T00:00:00Z'
export GIT_COMMITTER_DATE=$GIT_AUTHOR_DATE GIT_CEILING_DIRECTORIES=$(dirname "$PWD")
tracked=$(mktemp)
GIT_DIR=.git git ls-files -z >"$tracked" 2>/dev/null || true
find . \\( -name site-packages -o -name node_modules \\) -prune -o \\
    \\( -name .git -o -name __pycache__ -o -name .pytest_cache \\) -prune -exec rm -rf {} +
if command -v git >/dev/null; then
    export GIT_DIR=.git GIT_WORK_TREE=.
    env -u GIT_WORK_TREE -u GIT_DIR git -c init.defaultBranch=main init -q --template=
    mkdir -p .git/info
    printf '%s\\n' __pycache__/ .pytest_cache/ /.venv/ >.git/info/exclude
    printf '%s\\n' '[core]' 'trustctime = false' 'checkStat = minimal' '[gc]' 'auto = 0' \\
        '[maintenance]' 'auto = false' '[user]' 'name = envhub' 'email = envhub@localhost' >>.git/config
    git -c core.bigFileThreshold=1 -c core.compression=1 -c core.safecrlf=false add -A $FORCE .
    git update-index --add --remove -z --stdin <"$tracked" 2>/dev/null || true
    git commit -q --allow-empty -m 'Starting state'
fi
rm -f "$tracked"
"""

# Checked by hash, so that an edit is seen whatever happens to the file's size and time.
COMPILE = 'python -I -W ignore -m compileall -qq -j 2 --invalidation-mode checked-hash "$PWD" || true'


def must(sandbox: Sandbox, command: str, what: str, env: Mapping[str, str] | None = None) -> str:
    result = sandbox.run(command, timeout=BUILD_SECONDS, env=env)
    if result.exit_code:
        how = "took more than an hour" if result.timed_out else f"failed with exit code {result.exit_code}"
        raise BuildError(without_credentials(f"{what} {how}:\n{result.output[-LOG_TAIL:].strip()}"))
    return result.output


def install(sandbox: Sandbox, requirements: Sequence[str], env: Mapping[str, str]) -> None:
    """Through a file, so that lines mean what they do in a requirements file."""
    lines = shlex.quote("\n".join(requirements))
    command = f"""
        file=$(mktemp) && echo {lines} >"$file" && trap 'rm -f "$file"' EXIT
        python -I -m pip install --no-cache-dir --no-input --progress-bar off -r "$file"
    """
    must(sandbox, command, "Installing the requirements", {"PIP_RETRIES": "3", **env})


def set_up(sandbox: Sandbox, task: Task, env: Mapping[str, str], say: Callable[[str], None]) -> None:
    if task.setup_cmd:
        say("Running the set-up command")
        must(sandbox, task.setup_cmd, "The set-up command", {"PIP_RETRIES": "3", **env})
    if task.setup_patch:
        patch = "/tmp/envhub-set-up.patch"
        sandbox.write(patch, task.setup_patch.encode() + b"\n" * (not task.setup_patch.endswith("\n")))
        must(sandbox, APPLY_PATCH, "Applying the set-up patch", {"PATCH": patch})
        sandbox.remove(patch)


def set_up_key(task: Task) -> list[object]:
    """All that `set_up`, `hide` and `cut_history` depend on."""
    options = [task.options.get(name) for name in ("hide", "path", "user", "keep_history")]
    return [task.setup_cmd, task.env if task.setup_cmd else {}, task.setup_patch, options]


def variables(base: Mapping[str, str], task: Task) -> dict[str, str]:
    """The task's values are taken as they are: nothing in them is expanded."""
    env = QUIET | dict(base) | task.env
    return env | {"PATH": ":".join([*task.options.get("path", []), env.get("PATH", SYSTEM_PATH)])}


def hide(sandbox: LiveSandbox, task: Task, folder: Path) -> None:
    """Move the files that only grading may have into a zip, by their paths in the repository.

    A link is taken with what it points at. What is named by an absolute path goes to the repository's top.
    """
    files, places = sandbox.files, []
    hidden: dict[str, tuple[str, Entry]] = {}
    for name in map(posixpath.normpath, task.options.get("hide", [])):
        place = path = sandbox.locate(name)
        if (entry := files.entry(path)) and stat.S_ISLNK(entry.mode):
            place = posixpath.join(posixpath.dirname(path), os.fsdecode(files.read(path, 4096, True) or b""))
        top = posixpath.basename(name) if name.startswith("/") else name
        hidden |= {top + file.removeprefix(place): (file, found) for file, found in _files_at(files, place)}
        places += [place, path]
    if places:
        with zipfile.ZipFile(folder / HIDDEN, "w") as archive:
            for name, (file, found) in sorted(hidden.items()):
                add_to_zip(archive, name, found, files.read(file, found.size, True) or b"")
    for place in places:
        sandbox.remove(place)


def _files_at(files: Tree, path: str) -> list[tuple[str, Entry]]:
    entry = files.entry(path)
    if entry and entry.is_folder:
        return list(Manifest(Manifest.pack(files.survey(path, ()))).files(path, is_no_cache))
    return [(path, entry)] if entry else []


def cut_history(sandbox: Sandbox, task: Task) -> None:
    """A source's files are all tracked, whatever it ignores. An image keeps what it tracked."""
    must(
        sandbox,
        ONE_COMMIT,
        "Making the first commit",
        {"FORCE": "-f" if task.source and not task.image else ""},
    )


def compile_sources(sandbox: Sandbox) -> None:
    """Or each episode would compile all that it imports."""
    must(sandbox, COMPILE, "Compiling")
