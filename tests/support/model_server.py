"""A scripted Chat Completions server on loopback."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 100, "completion_tokens": 20}


@dataclass
class Failure:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=lambda: {"Retry-After": "0"})


BROKEN = object()  # half an answer, and then the connection closes


def says(text):
    return {"role": "assistant", "content": text}


def calls(name, text="", **arguments):
    call = {
        "id": "call_1",
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }
    return says(text) | {"tool_calls": [call]}


def runs(command, text=""):
    return calls("bash", text, command=command)


def turns(*messages):
    """Each conversation gets these in order, however many go on at once."""

    def answer(request):
        done = sum(message["role"] == "assistant" for message in request["messages"])
        return messages[min(done, len(messages) - 1)]

    return answer


class LoopbackService:
    """Serves on a free port while it is entered. The handler finds it at `self.server.service`."""

    def __init__(self, handler):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class ModelServer(LoopbackService):
    """`answer(request)` returns a message, a Failure or BROKEN. `requests` holds what was asked."""

    def __init__(self, answer, usage=USAGE):
        super().__init__(_Handler)
        self.answer, self.usage, self.requests = answer, usage, []


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server.service
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model.requests.append(request | {"authorization": self.headers.get("Authorization")})
        answer = model.answer(request)
        if isinstance(answer, Failure):
            self._send(answer.status, {"error": {"message": answer.message}}, answer.headers)
        elif answer is BROKEN:
            self._send(200, {"choices": [{"message": says("never whole")}]}, cut=True)
        else:
            choice = {
                "index": 0,
                "message": answer,
                "finish_reason": "tool_calls" if "tool_calls" in answer else "stop",
            }
            self._send(
                200, {"id": "scripted", "model": request["model"], "choices": [choice], "usage": model.usage}
            )

    def _send(self, status, document, headers=None, cut=False):
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *_):
        pass
