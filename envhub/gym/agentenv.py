"""AgentEnv's environment card and data calls. They name no episode, so a token plays one at a time."""

from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from envhub.domain.errors import EnvhubError
from envhub.gym.channel import Order
from envhub.gym.http import object_of, respond, rpc_error
from envhub.gym.mcp import tools_of
from envhub.gym.messages import Json, Reset, parse
from envhub.gym.player import Player, query
from envhub.gym.refusal import Refusal
from envhub.gym.services import Access, find_episode, leases_of, open_leases, statement_of

# Its client waits 30 seconds for a reset.
SECONDS_TO_RESET = 20


async def card(request: Request, access: Access) -> Response:
    tools = [tool.listing for tool in tools_of(access)]
    return respond(
        {
            "name": access.version.taskset.name,
            "protocolVersion": "1.0",
            "url": "/agentenv",
            "preferredTransport": "JSONRPC",
            "additionalInterfaces": [{"url": "/mcp", "transport": "mcp"}],
            "capabilities": {"tools": tools, "operations": list(METHODS)},
        }
    )


async def call(request: Request, access: Access) -> Response:
    body = await object_of(request)
    call_id = body.get("id")
    method = METHODS.get(str(body.get("method")))
    if method is None:
        return rpc_error(call_id, -32601, f"The methods are {', '.join(METHODS)}.")
    try:
        return respond({"jsonrpc": "2.0", "id": call_id, "result": await method(access, body.get("params"))})
    except EnvhubError as error:
        return rpc_error(call_id, -32000, str(error))


async def reset(access: Access, params: Any) -> Json:
    for player in await _playing(access):
        await player.leave(wait=SECONDS_TO_RESET)
    return {}


async def add(access: Access, params: Any) -> Json:
    """One data part: the arguments of a reset, or {"submit": true} for an agent that did not submit."""
    match params:
        case {"parts": [{"kind": "data", "data": {"submit": True}}]}:
            for player in await _playing(access):
                await player.act(Order("submit"))
        case {"parts": [{"kind": "data", "data": data}]}:
            player = await Player.open(
                access, "agentenv", parse(data, Reset), replacing=await _playing(access)
            )
            await player.begin()
        case _:
            raise Refusal("VALIDATION_ERROR", 'data/add takes one data part, such as {"task_id": "..."}.')
    return {}


async def get(access: Access, params: Any) -> Json:
    episode_id = await query(find_episode, access, None, ["agentenv"])
    state = msgspec.to_builtins(await Player(episode_id).state())
    return {
        "parts": [
            {"kind": "text", "text": await query(statement_of, episode_id)},
            {"kind": "data", "data": state},
        ]
    }


async def _playing(access: Access) -> list[Player]:
    leases = leases_of(access).filter(protocol="agentenv", pk__in=open_leases())
    return await query(lambda: [Player(lease.pk) for lease in leases])


METHODS = {"data/reset": reset, "data/add": add, "data/get": get}
