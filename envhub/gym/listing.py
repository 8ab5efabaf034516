"""OpenEnv's task routes. A task is listed as the arguments of a reset; "all" is every split together."""

from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from envhub.gym.http import object_of, respond
from envhub.gym.messages import Json, Name, parse
from envhub.gym.opening import playable
from envhub.gym.player import query
from envhub.gym.refusal import Refusal
from envhub.gym.services import Access

Index = Annotated[int, Meta(ge=0, le=1 << 53)]


class Selection(Struct):
    split: Name = "all"
    index: Index = 0
    start: Index | None = None
    stop: Index | None = None


async def environments(request: Request, access: Access) -> Response:
    return respond([access.version.taskset.name])


async def splits(request: Request, access: Access) -> Response:
    named = playable(access.version).exclude(split="").order_by("split").values_list("split", flat=True)
    names = ["all", *await query(lambda: list(named.distinct()))]
    return respond(
        [{"name": name, "type": name if name in ("train", "test") else "validation"} for name in names]
    )


async def number(request: Request, access: Access) -> Response:
    wanted = parse(await object_of(request), Selection)
    return respond({"num_tasks": await query(playable(access.version, wanted.split).count)})


async def one(request: Request, access: Access) -> Response:
    wanted = parse(await object_of(request), Selection)
    if tasks := await query(_tasks, access, wanted.split, slice(wanted.index, wanted.index + 1)):
        return respond({"task": tasks[0]})
    raise Refusal("NOT_FOUND", f"The split {wanted.split!r} has no task number {wanted.index}.")


async def many(request: Request, access: Access) -> Response:
    wanted = parse(await object_of(request), Selection)
    tasks = await query(_tasks, access, wanted.split, slice(wanted.start, wanted.stop))
    return respond({"tasks": tasks, "env_name": access.version.taskset.name})


def _tasks(access: Access, split: str, part: slice) -> list[Json]:
    return [
        {"task_id": name} for name in playable(access.version, split).values_list("name", flat=True)[part]
    ]
