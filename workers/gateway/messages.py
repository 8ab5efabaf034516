from envhub.domain.endpoint import Endpoint
from envhub.domain.step import Step
from envhub.formats.trajectories.calls import make_call
from workers.gateway.dialect import Dialect, Json, News, ToolResult, text_of


class Messages(Dialect):
    path = "messages"
    title = "Anthropic Messages"
    local_tools = ("custom", "bash_", "text_editor_", "memory_", "tool_search_tool")
    hosted_fields = ("mcp_servers", "container", "fallbacks")
    sampling_names = {
        "max_completion_tokens": "max_tokens",
        "reasoning_effort": "output_config.effort",
        "stop": "stop_sequences",
    }

    def headers(self, key: str) -> dict[str, str]:
        # Anthropic reads its own header; servers that imitate it mostly read the other.
        keys = super().headers(key) | {"x-api-key": key} if key else {}
        return {"anthropic-version": "2023-06-01", **keys}

    def news(self, request: Json) -> News:
        news = News()
        news.say("system", request.get("system"))
        for message in request["messages"]:
            if message["role"] == "assistant":
                news.messages.clear()
                continue
            content = message["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            news.results += [_result(block) for block in blocks if block["type"] == "tool_result"]
            news.say(str(message["role"]), [block for block in blocks if block["type"] != "tool_result"])
        return news

    def assemble(self, events: list[Json]) -> Json | None:
        if not any(event.get("type") == "message_stop" for event in events):
            return None
        blocks: dict[int, Json] = {}
        usage: Json = {}
        for event in events:
            if event["type"] == "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            elif event["type"] == "content_block_delta":
                block = blocks[event["index"]]
                for name in ("text", "thinking", "partial_json"):
                    block[name] = (block.get(name) or "") + event["delta"].get(name, "")
            counts = event.get("message", event).get("usage") or {}
            usage |= {name: count for name, count in counts.items() if count}
        return {"content": list(blocks.values()), "usage": usage}

    def step(self, response: Json, endpoint: Endpoint) -> Step:
        blocks = response["content"]
        step = Step(
            text="\n".join(block["text"] for block in blocks if block["type"] == "text"),
            reasoning="\n".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
            calls=[
                make_call(block["name"], block.get("partial_json") or block["input"], str(block["id"]))
                for block in blocks
                if block["type"] == "tool_use"
            ],
        )
        if usage := response.get("usage"):
            # This API counts what was read from or written to its cache apart from the other input.
            fresh, written, cached = (
                int(usage.get(f"{kind}input_tokens") or 0) for kind in ("", "cache_creation_", "cache_read_")
            )
            step.usage = endpoint.usage(
                input_tokens=fresh + written + cached,
                output_tokens=int(usage.get("output_tokens") or 0),
                cached_tokens=cached,
            )
        return step


def _result(block: Json) -> ToolResult:
    return ToolResult(str(block["tool_use_id"]), text_of(block.get("content")), bool(block.get("is_error")))
