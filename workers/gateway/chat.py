from envhub.domain.endpoint import Endpoint
from envhub.domain.step import Call, Step
from envhub.formats.trajectories.calls import make_call
from workers.chat import first_choice
from workers.gateway.dialect import Dialect, Json, News, ToolResult, text_of

TEXTS = ("content", "refusal", "reasoning_content", "reasoning")


class ChatCompletions(Dialect):
    path = "chat/completions"
    title = "Chat Completions"
    local_tools = ("function", "custom")
    hosted_fields = ("web_search_options", "plugins", "models", "n")

    def prepare(self, request: Json, model: str, sampling: Json) -> Json:
        prepared = super().prepare(request, model, sampling)
        if prepared.get("stream"):
            prepared["stream_options"] = {**(prepared.get("stream_options") or {}), "include_usage": True}
        return prepared

    def passes_on(self, event: Json, request: Json) -> bool:
        only_usage = event.get("usage") and not event.get("choices")
        return not only_usage or bool((request.get("stream_options") or {}).get("include_usage"))

    def news(self, request: Json) -> News:
        news = News()
        for message in request["messages"]:
            if message["role"] == "assistant":
                news.messages.clear()
            elif message["role"] == "tool":
                news.results.append(ToolResult(str(message["tool_call_id"]), text_of(message.get("content"))))
            else:
                news.say(str(message["role"]), message.get("content"))
        return news

    def assemble(self, events: list[Json]) -> Json | None:
        choices = [event["choices"][0] for event in events if event.get("choices")]
        ends = [choice["finish_reason"] for choice in choices if choice.get("finish_reason")]
        if not ends or "error" in ends or any(event.get("error") for event in events):
            return None
        deltas = [choice.get("delta") or {} for choice in choices]
        message: Json = {name: "".join(text_of(delta.get(name)) for delta in deltas) for name in TEXTS}
        message["tool_calls"] = _join_calls([part for d in deltas for part in d.get("tool_calls") or []])
        usage = next((event["usage"] for event in reversed(events) if event.get("usage")), None)
        return {"choices": [{"message": message}], "usage": usage}

    def step(self, response: Json, endpoint: Endpoint) -> Step:
        message = first_choice(response)["message"]
        step = Step(
            text=text_of(message.get("content") or message.get("refusal")),
            reasoning=text_of(message.get("reasoning_content") or message.get("reasoning")),
            calls=[_call(call) for call in message.get("tool_calls") or []],
        )
        if usage := response.get("usage"):
            step.usage = endpoint.usage(
                input_tokens=int(usage.get("prompt_tokens") or 0),
                output_tokens=int(usage.get("completion_tokens") or 0),
                cached_tokens=int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
            )
        return step


def _call(call: Json) -> Call:
    tool = call.get("function") or call["custom"]
    return make_call(tool["name"], tool.get("arguments", tool.get("input")), str(call.get("id") or ""))


def _join_calls(parts: list[Json]) -> list[Json]:
    calls: dict[int, Json] = {}
    for part in parts:
        # Some services leave the index out and send each call whole.
        index = part.get("index", len(calls))
        call = calls.setdefault(index, {"id": "", "function": {"name": "", "arguments": ""}})
        tool = part.get("function") or part.get("custom") or {}
        call["id"] = part.get("id") or call["id"]
        call["function"]["name"] = tool.get("name") or call["function"]["name"]
        call["function"]["arguments"] += tool.get("arguments") or tool.get("input") or ""
    return list(calls.values())
