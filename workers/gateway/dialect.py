from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from envhub.domain.endpoint import Endpoint
from envhub.domain.errors import BadInput
from envhub.domain.step import Message, Step

Json = dict[str, Any]

# What reading JSON of an unexpected shape raises.
MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, RecursionError, BadInput)


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    text: str
    failed: bool = False


@dataclass
class News:
    """What a request says after the model's last turn. In a new conversation, that is all of it."""

    results: list[ToolResult] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)

    def say(self, role: str, content: Any) -> None:
        if text := text_of(content):
            self.messages.append(Message(role, text))


class Dialect(ABC):
    """One model API. The gateway reads what passes and translates nothing."""

    path: ClassVar[str]
    title: ClassVar[str]
    # Tools that the service would run, such as web search, would be a way out of the sandbox.
    local_tools: ClassVar[tuple[str, ...]]
    hosted_fields: ClassVar[tuple[str, ...]]
    # The API's own names for a run's sampling settings; a dot goes into an object.
    sampling_names: ClassVar[dict[str, str]] = {}

    def prepare(self, request: Json, model: str, sampling: Json) -> Json:
        """The request as the service gets it."""
        prepared = {name: value for name, value in request.items() if name not in self.hosted_fields}
        if tools := [tool for tool in prepared.pop("tools", None) or [] if self.is_local(tool)]:
            prepared["tools"] = tools
        else:
            prepared.pop("tool_choice", None)
        for name, value in sampling.items():
            outer, _, inner = self.sampling_names.get(name, name).partition(".")
            prepared[outer] = {**(prepared.get(outer) or {}), inner: value} if inner else value
        return prepared | {"model": model}

    def is_local(self, tool: Json) -> bool:
        return str(tool.get("type") or "custom").startswith(self.local_tools)

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def passes_on(self, event: Json, request: Json) -> bool:
        """False for an event that only the gateway asked for."""
        return True

    @abstractmethod
    def news(self, request: Json) -> News: ...

    @abstractmethod
    def assemble(self, events: list[Json]) -> Json | None:
        """The response that a stream adds up to, or None if it broke off."""

    @abstractmethod
    def step(self, response: Json, endpoint: Endpoint) -> Step: ...


def text_of(content: Any) -> str:
    """The text of a string or a list of parts. Any other part, such as an image, is only named."""
    if not isinstance(content, list):
        return "" if content is None else str(content)
    return "\n".join(_part_text(part) for part in content)


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return str(part)
    return str(part.get("text", part.get("refusal", f"[{part.get('type')}]")))
