"""OpenEnv's HTTP routes, which here keep state: a reset returns an episode_id for the calls that follow."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from envhub.gym.http import object_of, respond
from envhub.gym.messages import Action, Json, Observation, Reset, State, parse, schema_of
from envhub.gym.player import Player, query
from envhub.gym.services import Access, find_episode


async def player_of(access: Access, episode_id: Any) -> Player:
    # An episode on a WebSocket belongs to its connection, so no call means it without naming it.
    return Player(await query(find_episode, access, episode_id, ["rest", "mcp", "agentenv"]))


async def reset(request: Request, access: Access) -> Response:
    player = await Player.open(access, "rest", parse(await object_of(request), Reset))
    return respond(await player.begin())


async def step(request: Request, access: Access) -> Response:
    body = await object_of(request)
    order = parse(body.get("action"), Action).order()
    player = await player_of(access, body.get("episode_id", request.query_params.get("episode_id")))
    return respond(await player.act(order))


async def state(request: Request, access: Access) -> Response:
    player = await player_of(access, request.query_params.get("episode_id"))
    return respond(await player.state())


async def close(request: Request, access: Access) -> Response:
    body = await object_of(request)
    player = await player_of(access, body.get("episode_id", request.query_params.get("episode_id")))
    await player.leave()
    return respond(await player.state())


async def openapi(request: Request, access: Access) -> Response:
    episode_id = {"type": "string", "description": "May be left out while the token has one episode open."}
    outcome = _object(
        observation=schema_of(Observation),
        reward={"type": ["number", "null"]},
        done={"type": "boolean"},
        metadata=schema_of(State),
    )
    action = _object(episode_id=episode_id, action=schema_of(Action))
    named = {"parameters": [{"name": "episode_id", "in": "query", "schema": episode_id}]}
    paths = {
        "/reset": {"post": _operation("Open an episode", outcome, schema_of(Reset))},
        "/step": {"post": _operation("Act in an episode", outcome, action)},
        "/state": {"get": _operation("See how an episode stands", schema_of(State)) | named},
        "/close": {
            "post": _operation("Abandon an episode", schema_of(State), _object(episode_id=episode_id))
        },
    }
    # OpenEnv reads the version as that of its own standard.
    info = {"title": f"envhub: {access.version.taskset.name}", "version": "1.0.0"}
    return respond({"openapi": "3.1.0", "info": info, "paths": paths})


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties}


def _operation(summary: str, answer: Json, body: Json | None = None) -> Json:
    answers = {"200": {"description": "Done", "content": {"application/json": {"schema": answer}}}}
    request = {"requestBody": {"content": {"application/json": {"schema": body}}}} if body else {}
    return {"summary": summary, "responses": answers} | request
