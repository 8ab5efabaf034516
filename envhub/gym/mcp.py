"""MCP at two addresses: a token's, which starts episodes, and one episode's, which suits an agent."""

from typing import Any

from django.conf import settings
from starlette.requests import Request

from envhub.gym.channel import Order
from envhub.gym.http import body_of, rpc_error
from envhub.gym.messages import Json, Outcome, Reset, parse, schema_of
from envhub.gym.player import Player, query
from envhub.gym.rest import player_of
from envhub.gym.services import Access, episode_with_key
from envhub.gym.tools import Tool, Toolbox, episode_tools, guest_tools, shown

EPISODE_ID = {"episode_id": {"type": "string", "description": "Needed only while several episodes are open."}}


def tools_of(access: Access) -> list[Tool]:
    async def start(arguments: Json) -> tuple[str, Json]:
        player = await Player.open(access, "mcp", parse(arguments, Reset))
        outcome = await player.begin()
        assert outcome.metadata is not None
        text, data = shown(outcome)
        about = {
            name: getattr(outcome.metadata, name) for name in ("episode_id", "task_id", "url", "mcp_path")
        }
        return f"{text}\n\n[episode_id {player.episode_id}]", data | about

    async def act(order: Order, episode_id: Any) -> Outcome:
        return await (await player_of(access, episode_id)).act(order)

    fields = {name: kind for name, kind in schema_of(Reset)["properties"].items() if name != "episode_id"}
    return [
        Tool("start", "Open an episode and get its task.", fields, start),
        *episode_tools(act, EPISODE_ID),
    ]


async def taskset_tools(request: Request, access: Access) -> Any:
    body = await body_of(request)
    # `openenv validate` sends this and wants status 200, where the SDK would give 400.
    if body.strip() == b"{}":
        return rpc_error(None, -32600, "This is not a JSON-RPC request.")
    return Toolbox(tools_of(access), body)


async def one_episode(request: Request) -> Any:
    key = f"ep_{request.path_params['key']}"
    if episode_id := await query(episode_with_key, key):
        tools = episode_tools(lambda order, _: Player(episode_id, pays=False).act(order))
    else:
        tools = await guest_tools(settings.BROKER_URL, key)
    return Toolbox(tools, await body_of(request))
