"""Puts a task's repository in a folder, with no history and without running any of its code."""

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import IO

from envhub.domain.blobs import Blobs
from envhub.domain.errors import BadInput, BuildError
from envhub.domain.task import Source
from envhub.formats.archives import extract, sole_folder
from workers.sandboxes.packages import download_source_release, without_credentials
from workers.sandboxes.shelf import Shelf, key_of

GIT_SECONDS = 1800


def fetch(source: Source, target: Path, shelf: Shelf, blobs: Blobs, say: Callable[[str], None]) -> None:
    """`target` must not exist yet."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.kind == "archive":
        return unpack_blob(source.location, target, blobs)

    def download(folder: Path) -> None:
        say(f"Fetching {without_credentials(source.location)}")
        (_clone if source.kind == "git" else _unpack_release)(source, folder)

    shutil.copytree(shelf.built("sources", key_of(source), download) / "files", target, symlinks=True)
    return None


def unpack_blob(digest: str, target: Path, blobs: Blobs) -> None:
    with blobs.open(digest) as stored:
        _extract(stored, target)


def _extract(archive: Path | IO[bytes], target: Path) -> None:
    target.mkdir()
    try:
        extract(archive, target)
    except BadInput as error:
        raise BuildError(f"The task's files cannot be unpacked: {error}") from error


def _unpack_release(source: Source, folder: Path) -> None:
    release = download_source_release(source.location, folder)
    _extract(release, folder / "release")
    release.unlink()
    (sole_folder(folder / "release") or folder / "release").rename(folder / "files")


def _clone(source: Source, folder: Path) -> None:
    files, commit = folder / "files", source.commit or "HEAD"
    files.mkdir()
    _git(files, "-c", "init.defaultBranch=envhub-unborn", "init", "--template=")
    try:
        _git(files, "fetch", "--depth=1", "--end-of-options", source.location, commit)
        commit = "FETCH_HEAD"
    except BuildError:
        # A short id, a name such as main^, or a server that gives out only its branches and tags.
        everything = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        _git(files, "fetch", "--end-of-options", source.location, *everything)
    tree = _git(files, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{tree}}")
    _git(files, "read-tree", "--reset", "-u", tree.strip())
    shutil.rmtree(files / ".git")


def _git(folder: Path, *arguments: str) -> str:
    env = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    env = {
        name: value
        for name, value in env.items()
        if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    command = [
        "git",
        "-c",
        "core.autocrlf=false",
        "-c",
        "gc.auto=0",
        "-c",
        "maintenance.auto=false",
        *arguments,
    ]
    try:
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, stdin=subprocess.DEVNULL, timeout=GIT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise BuildError(f"git {arguments[0]} took more than half an hour.") from None
    if done.returncode:
        failure = f"git {' '.join(arguments)} failed: {done.stderr.decode(errors='replace').strip()[-2000:]}"
        raise BuildError(without_credentials(failure))
    return done.stdout.decode()
