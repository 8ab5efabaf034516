from typing import Any

from envhub.domain.endpoint import Endpoint
from envhub.domain.step import Call, Step
from envhub.formats.trajectories.calls import make_call
from workers.gateway.dialect import Dialect, Json, News, ToolResult, text_of


class Responses(Dialect):
    path = "responses"
    title = "Responses"
    local_tools = ("function", "custom", "namespace", "local_shell", "apply_patch", "tool_search")
    hosted_fields = ("background", "prompt", "plugins", "models")
    sampling_names = {
        "max_tokens": "max_output_tokens",
        "max_completion_tokens": "max_output_tokens",
        "reasoning_effort": "reasoning.effort",
    }

    def prepare(self, request: Json, model: str, sampling: Json) -> Json:
        prepared = super().prepare(request, model, sampling)
        # Tools can also be added in the middle of a conversation.
        for item in [] if isinstance(prepared["input"], str) else prepared["input"]:
            if item.get("tools"):
                item["tools"] = [tool for tool in item["tools"] if self.is_local(tool)]
        return prepared

    def news(self, request: Json) -> News:
        news, items = News(), request["input"]
        if not request.get("previous_response_id"):
            news.say("system", request.get("instructions"))
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            kind = item.get("type") or "message"
            if kind.endswith("_output"):
                news.results.append(ToolResult(str(item.get("call_id")), text_of(item.get("output"))))
            elif kind.endswith("_call") or item.get("role") == "assistant":
                news.messages.clear()
            elif kind == "message":
                news.say(str(item["role"]), item.get("content"))
        return news

    def assemble(self, events: list[Json]) -> Json | None:
        ends = [e for e in events if e.get("type") in ("response.completed", "response.incomplete")]
        if not ends:
            return None
        # Some services do not repeat the items in their last event.
        items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
        return ends[-1]["response"] | {"output": items or ends[-1]["response"].get("output") or []}

    def step(self, response: Json, endpoint: Endpoint) -> Step:
        if response.get("error"):
            raise ValueError(response["error"])
        items = response["output"]
        thoughts = [i.get("content") or i.get("summary") for i in items if i["type"] == "reasoning"]
        step = Step(
            text="\n".join(text_of(item["content"]) for item in items if item["type"] == "message"),
            reasoning="\n".join(filter(None, map(text_of, thoughts))),
            calls=[_call(item) for item in items if item["type"].endswith("_call")],
        )
        if usage := response.get("usage"):
            step.usage = endpoint.usage(
                input_tokens=int(usage.get("input_tokens") or 0),
                output_tokens=int(usage.get("output_tokens") or 0),
                cached_tokens=int((usage.get("input_tokens_details") or {}).get("cached_tokens") or 0),
            )
        return step


def _call(item: Json) -> Call:
    arguments: Any = next((item[k] for k in ("arguments", "input", "action", "operation") if k in item), {})
    name = item.get("name") or item["type"].removesuffix("_call")
    return make_call(name, arguments, str(item.get("call_id") or item.get("id") or ""))
