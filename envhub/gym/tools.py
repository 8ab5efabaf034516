"""An episode's MCP tools, served by the official SDK. Any process may take any request."""

import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from envhub import __version__
from envhub.domain.blobs import digest_of
from envhub.domain.errors import EnvhubError
from envhub.gym.channel import Line, Order
from envhub.gym.messages import MAX_MESSAGE, PATIENCE, Action, Json, Observation, Outcome, parse
from envhub.gym.refusal import Refusal

Act = Callable[[Order, Any], Awaitable[Outcome]]  # given the order and the call's episode_id, if any


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    properties: Json
    call: Callable[[Json], Awaitable[tuple[str, Json]]]  # returns text for a model, and data for a program
    required: tuple[str, ...] = ()

    @property
    def listing(self) -> Json:
        schema = {"type": "object", "properties": self.properties, "required": list(self.required)}
        return {"name": self.name, "description": self.description, "inputSchema": schema}


def shown(outcome: Outcome) -> tuple[str, Json]:
    seen = outcome.observation
    text = seen.text + (f"\n[exit code {seen.exit_code}]" if seen.exit_code else "")
    data: Json = {"text": seen.text, "exit_code": seen.exit_code, "status": seen.status, "done": outcome.done}
    if outcome.reward is not None:
        text, data["reward"] = f"{text}\n[reward {outcome.reward:g}]", outcome.reward
    return text.replace(
        'Send {"wait": true}', "Call the wait tool"
    ) if seen.status == "pending" else text, data


def episode_tools(act: Act, more: Json | None = None) -> list[Tool]:
    """`more` are further arguments that every tool takes."""

    async def bash(arguments: Json) -> tuple[str, Json]:
        order = parse({"command": arguments.get("command")}, Action)
        if not order.command:
            raise Refusal("VALIDATION_ERROR", "The bash tool needs a command.")
        return shown(await act(order.order(), arguments.get("episode_id")))

    async def submit(arguments: Json) -> tuple[str, Json]:
        return shown(await act(Order("submit"), arguments.get("episode_id")))

    async def wait(arguments: Json) -> tuple[str, Json]:
        return shown(await act(Order("wait"), arguments.get("episode_id")))

    more = more or {}
    command = {"command": {"type": "string"}} | more
    return [
        Tool(
            "bash", "Run a command in a new shell at the root of the repository.", command, bash, ("command",)
        ),
        Tool("submit", "End the episode and have the repository graded as it stands.", more, submit),
        Tool("wait", "Keep waiting for a result that was not done yet.", more, wait),
    ]


async def guest_tools(broker_url: str, key: str) -> list[Tool]:
    """For an agent that a harness has invited into its episode with `key`."""
    channel = digest_of(key.encode(errors="replace"))
    async with Line(broker_url, channel) as line:
        if not await line.is_open():
            raise Refusal("NOT_FOUND", "No episode is open at this address.")

    async def act(order: Order, _: Any) -> Outcome:
        async with Line(broker_url, channel) as line:
            answer = await line.ask(order, time.monotonic() + PATIENCE, line.is_open)
            answers = await line.late() + ([answer] if answer else [])
            if answer.last if answer else not await line.is_open():
                return Outcome(
                    observation=Observation.of(answers, "finished", "[The episode is over.]"), done=True
                )
        if answer:
            return Outcome(observation=Observation.of(answers, "running"))
        return Outcome(observation=Observation.of(answers, "pending", "[Not done yet. Call the wait tool.]"))

    return episode_tools(act)


class Toolbox:
    """An ASGI response that answers one MCP request."""

    def __init__(self, tools: list[Tool], body: bytes) -> None:
        self.tools, self.body = {tool.name: tool for tool in tools}, body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread = [{"type": "http.request", "body": self.body}]

        async def replay() -> Any:
            return unread.pop() if unread else await receive()

        server = Server("envhub", version=__version__, on_list_tools=self._list, on_call_tool=self._call)
        manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=MAX_MESSAGE
        )
        async with manager.run():
            await manager.handle_request(scope, replay, send)

    async def _list(self, *_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[types.Tool.model_validate(t.listing) for t in self.tools.values()]
        )

    async def _call(self, _: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if params.name not in self.tools:
                raise Refusal("NOT_FOUND", f"There is no tool {json.dumps(params.name[:100])}.")
            text, data = await self.tools[params.name].call(params.arguments or {})
        except EnvhubError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=data)
