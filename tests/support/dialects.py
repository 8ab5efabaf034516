"""A scripted model that speaks Chat Completions, Responses and Anthropic Messages, streamed or not."""

import json
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from tests.support.model_server import BROKEN, Failure, LoopbackService


@dataclass
class Turn:
    text: str = ""
    tool: str = ""
    arguments: dict = field(default_factory=dict)
    reasoning: str = ""


def in_order(*turns):
    """The nth call gets the nth turn, and the last turn is repeated."""
    remaining = list(turns)
    return lambda request: remaining.pop(0) if len(remaining) > 1 else remaining[0]


class ScriptedService(LoopbackService):
    """`answer(request)` returns a Turn, a Failure or BROKEN. Each call is 100 tokens in and 20 out."""

    def __init__(self, answer):
        super().__init__(_Handler)
        self.answer, self.requests, self.headers = answer, [], []


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service = self.server.service
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        service.requests.append(request)
        service.headers.append(self.headers)
        turn = service.answer(request)
        if isinstance(turn, Failure):
            return self._send(turn.status, json.dumps({"error": {"message": turn.message}}), turn.headers)
        build = {"/v1/chat/completions": chat, "/v1/responses": responses, "/v1/messages": messages}[
            self.path
        ]
        whole, events = build(
            Turn("never whole") if turn is BROKEN else turn, f"call_{len(service.requests)}"
        )
        if not request.get("stream"):
            return self._send(200, json.dumps(whole)[: 20 if turn is BROKEN else None], {})
        blocks = [
            f"event: {e.get('type')}\n" * ("type" in e) + f"data: {json.dumps(e, ensure_ascii=False)}\n\n"
            for e in events
        ]
        blocks += ["data: [DONE]\n\n"] * (build is chat)
        return self._send(
            200, "".join(blocks[: 1 if turn is BROKEN else None]), {"Content-Type": "text/event-stream"}
        )

    def _send(self, status, text, headers):
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat(turn, call_id):
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    usage["prompt_tokens_details"] = {"cached_tokens": 40}
    message = {"role": "assistant", "content": turn.text, "reasoning_content": turn.reasoning}
    deltas = [message | {"content": ""}, *({"content": part} for part in halves(turn.text))]
    if turn.tool:
        arguments = json.dumps(turn.arguments)
        call = {"id": call_id, "type": "function", "function": {"name": turn.tool, "arguments": ""}}
        message["tool_calls"] = [call | {"function": {"name": turn.tool, "arguments": arguments}}]
        parts = [call, *({"function": {"arguments": part}} for part in halves(arguments))]
        deltas += [{"tool_calls": [part | {"index": 0}]} for part in parts]
    head = {"id": call_id, "created": 0, "model": "scripted", "object": "chat.completion"}
    end = {"index": 0, "finish_reason": "tool_calls" if turn.tool else "stop"}
    choices = [*({"index": 0, "delta": delta} for delta in deltas), end | {"delta": {}}]
    chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": usage}]
    whole = head | {"choices": [end | {"message": message}], "usage": usage}
    return whole, [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]


def responses(turn, call_id):
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    usage["input_tokens_details"] = {"cached_tokens": 40}
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": turn.reasoning}]}
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": turn.text}]}
    call = {
        "type": "function_call",
        "call_id": call_id,
        "name": turn.tool,
        "arguments": json.dumps(turn.arguments),
    }
    items = [
        item for item, there in [(thought, turn.reasoning), (said, turn.text), (call, turn.tool)] if there
    ]
    whole = {"id": f"resp_{call_id}", "status": "completed", "output": items, "usage": usage}
    return whole, [
        {"type": "response.created", "response": {"id": whole["id"]}},
        *(
            {"type": "response.output_item.done", "output_index": n, "item": item}
            for n, item in enumerate(items)
        ),
        {"type": "response.completed", "response": whole},
    ]


def messages(turn, call_id):
    usage = {"input_tokens": 50, "cache_creation_input_tokens": 10, "cache_read_input_tokens": 40}
    call = {"type": "tool_use", "id": call_id, "name": turn.tool, "input": turn.arguments}
    kinds = [
        (turn.reasoning, {"type": "thinking", "thinking": turn.reasoning}, "thinking", "thinking_delta"),
        (turn.text, {"type": "text", "text": turn.text}, "text", "text_delta"),
        (turn.tool and json.dumps(turn.arguments), call, "partial_json", "input_json_delta"),
    ]
    kinds = [kind for kind in kinds if kind[0]]
    head = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "model": "scripted"}
    end = {"stop_reason": "tool_use" if turn.tool else "end_turn"}
    events = [
        {"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}
    ]
    for index, (text, block, name, delta) in enumerate(kinds):
        empty = block | ({"input": {}} if block is call else {name: ""})
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [
            {"type": "content_block_delta", "index": index, "delta": {"type": delta, name: part}}
            for part in halves(text)
        ]
        events.append({"type": "content_block_stop", "index": index})
    events += [
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]
    return head | end | {
        "content": [kind[1] for kind in kinds],
        "usage": usage | {"output_tokens": 20},
    }, events
