"""OpenEnv's WebSocket, on which one connection plays one episode at a time, and its descriptive routes."""

import contextlib
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.websockets import WebSocket, WebSocketDisconnect

from envhub.domain.errors import EnvhubError
from envhub.gym.access import access_of
from envhub.gym.http import described, respond
from envhub.gym.messages import (
    MAX_MESSAGE,
    Action,
    Json,
    Observation,
    Reset,
    State,
    parse,
    read_json,
    schema_of,
)
from envhub.gym.player import Player
from envhub.gym.refusal import Refusal
from envhub.gym.services import Access


async def health(request: Request, access: Access) -> Response:
    return respond({"status": "healthy"})


async def metadata(request: Request, access: Access) -> Response:
    version = access.version
    description = f"{version.task_count:,} coding tasks, played with a shell and graded in a fresh sandbox."
    return respond({"name": version.taskset.name, "description": description, "version": str(version.number)})


async def schema(request: Request, access: Access) -> Response:
    kinds = {"action": Action, "observation": Observation, "reset_observation": Observation, "state": State}
    return respond({name: schema_of(kind) for name, kind in kinds.items()})


async def play(socket: WebSocket) -> None:
    await socket.accept()
    conversation = Conversation(socket)
    try:
        with contextlib.suppress(WebSocketDisconnect):
            await conversation.hold()
    finally:
        if conversation.player:
            await conversation.player.leave()


class Conversation:
    def __init__(self, socket: WebSocket) -> None:
        self.socket = socket
        self.player: Player | None = None

    async def hold(self) -> None:
        try:
            await access_of(self.socket)
        except Refusal as refusal:
            # Sent as a frame, because clients show it; of a refused handshake they show only the status.
            await self._send("error", described(refusal))
            return await self.socket.close(1008)
        while (frame := await self.socket.receive())["type"] == "websocket.receive":
            try:
                message = _read(frame.get("text") or frame.get("bytes") or "")
                if message["type"] == "close":
                    return await self.socket.close()
                await self._send(*await self._answer(message["type"], message.get("data")))
            except EnvhubError as error:
                await self._send("error", described(error))
        return None

    async def _send(self, kind: str, data: Any) -> None:
        await self.socket.send_text(msgspec.json.encode({"type": kind, "data": data}).decode())

    async def _answer(self, kind: str, data: Any) -> tuple[str, Any]:
        if kind == "state":
            return "state", await self.player.state() if self.player else State()
        if kind == "step":
            order = parse(data, Action).order()
            if self.player is None:
                raise Refusal("SESSION_ERROR", "No episode is open. Send a reset first.")
            return "observation", await self.player.act(order)
        reset, access = parse(data, Reset), await access_of(self.socket)
        self.player = await Player.open(
            access, "openenv", reset, replacing=[self.player] if self.player else []
        )
        return "observation", await self.player.begin()


def _read(frame: str | bytes) -> Json:
    if len(frame) > MAX_MESSAGE:
        raise Refusal("TOO_LARGE", f"A message may hold {MAX_MESSAGE >> 20} MB at most.")
    message = read_json(frame)
    if not isinstance(message, dict) or message.get("type") not in ("reset", "step", "state", "close"):
        raise Refusal("UNKNOWN_TYPE", "A message is an object whose type is reset, step, state or close.")
    return message
