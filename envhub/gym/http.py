"""What the routes under /env/ share, on the site and on a worker that serves a guest."""

from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from envhub.domain.errors import EnvhubError
from envhub.domain.value import storable
from envhub.gym.messages import MAX_MESSAGE, Json, read_json
from envhub.gym.refusal import Refusal, refusal_of

HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}


def respond(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, HEADERS, "application/json")


def described(error: EnvhubError) -> Json:
    return {"message": storable(str(error)), "code": refusal_of(error).code}


async def refuse(_: Request, error: Any) -> Response:
    return respond({"detail": storable(str(error)), "code": refusal_of(error).code}, refusal_of(error).status)


def rpc_error(call_id: Any, code: int, message: str) -> Response:
    return respond({"jsonrpc": "2.0", "id": call_id, "error": {"code": code, "message": storable(message)}})


async def body_of(request: Request) -> bytes:
    body = bytearray()
    try:
        async for part in request.stream():
            body += part
            if len(body) > MAX_MESSAGE:
                raise Refusal("TOO_LARGE", f"A message may hold {MAX_MESSAGE >> 20} MB at most.")
    except ClientDisconnect:
        raise Refusal("INVALID_JSON", "The request broke off.") from None
    return bytes(body)


async def object_of(request: Request) -> Json:
    value = read_json((await body_of(request)).strip() or b"{}")
    if not isinstance(value, dict):
        raise Refusal("VALIDATION_ERROR", "The body must be a JSON object.")
    return value
