"""The image that a task starts from: one that it names, or one built from its Dockerfile."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker.errors import APIError
from docker.utils import parse_repository_tag
from urllib3.exceptions import HTTPError

from envhub.domain.blobs import Blobs
from envhub.domain.errors import BuildError
from envhub.domain.task import Task
from workers.sandboxes.docker.engine import INSTALLATION, Engine, default_image, failing_as
from workers.sandboxes.preparing import BUILD_SECONDS, LOG_TAIL
from workers.sandboxes.shelf import key_of

REPOSITORY, IMAGE_FILE = "envhub-built", "image"
Image = dict[str, Any]


def base_image(engine: Engine, task: Task, blobs: Blobs, say: Callable[[str], None]) -> Image:
    if not task.build_archive:
        return pulled(engine, task.image or default_image(), say)
    key = key_of(task.build_archive)
    # Once the Dockerfile has had to stand in, the registry is not asked again for each episode.
    if task.image and not (engine.shelf.folder("images") / key / IMAGE_FILE).exists():
        try:
            return pulled(engine, task.image, say)
        except BuildError as error:
            say(f"{error} The Dockerfile stands in.")
    elif task.image:
        # The engine calls a malformed name an error, and that too is a reason for the Dockerfile.
        with suppress(APIError):
            if image := engine.inspect_image(task.image):
                return image
    folder = built_image(engine, "images", key, lambda new: _build(engine, task, blobs, new, say))
    return engine.api.inspect_image(image_in(folder))


def pulled(engine: Engine, name: str, say: Callable[[str], None] = lambda _: None) -> Image:
    hint = " (ENVHUB_DOCKER_IMAGE can name another)" if name == default_image() else ""
    with failing_as(BuildError, f"Cannot get the image {name}{hint}"):
        if image := engine.inspect_image(name):
            return image
        say(f"Pulling {name}")
        repository, tag = parse_repository_tag(name)
        _follow(engine.api.pull(repository, tag or "latest", stream=True, decode=True), f"Pulling {name}")
        return engine.api.inspect_image(name)


def built_image(engine: Engine, kind: str, key: str, build: Callable[[Path], str]) -> Path:
    """The folder that goes with the image whose id `build` returns. A pruned image is built again."""

    def build_and_tag(folder: Path) -> None:
        image = build(folder)
        engine.api.tag(image, REPOSITORY, f"{engine.installation}-{key}", force=True)
        (folder / IMAGE_FILE).write_text(image)

    return engine.shelf.built(kind, key, build_and_tag, lambda old: bool(engine.inspect_image(image_in(old))))


def image_in(folder: Path) -> str:
    return (folder / IMAGE_FILE).read_text()


def _build(engine: Engine, task: Task, blobs: Blobs, folder: Path, say: Callable[[str], None]) -> str:
    say("Building the Dockerfile")
    seconds = task.options.get("build_timeout") or BUILD_SECONDS
    tag = f"{REPOSITORY}:{engine.installation}-{folder.name}"
    with blobs.open(task.build_archive) as context:
        events = engine.api.build(
            fileobj=context,
            custom_context=True,
            tag=tag,
            labels={INSTALLATION: engine.installation},
            rm=True,
            forcerm=True,
            decode=True,
            timeout=int(seconds) + 1,
        )
        _follow(events, "Building the Dockerfile", seconds)
    return engine.api.inspect_image(tag)["Id"]


def _follow(events: Iterator[Any], what: str, seconds: float = BUILD_SECONDS) -> None:
    log: deque[str] = deque(maxlen=200)
    deadline = time.monotonic() + seconds
    try:
        for event in events:
            log.append(event.get("stream", ""))
            if failure := event.get("error") or event.get("errorDetail"):
                raise BuildError(f"{what} failed:\n{''.join(log)[-LOG_TAIL:]}{failure}")
            if time.monotonic() > deadline:
                raise TimeoutError
    except (TimeoutError, HTTPError) as error:
        raise BuildError(
            f"{what} broke off, or took over {seconds:g} s:\n{''.join(log)[-LOG_TAIL:]}"
        ) from error
