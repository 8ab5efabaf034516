"""Django stores a request's whole body before any view sees it, so its size is checked out here."""

from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.db import close_old_connections
from django.http import parse_cookie

from envhub.accounts.models import Scope
from envhub.accounts.services import find_token

App = Callable[[Any, Any, Any], Awaitable[None]]
ANONYMOUS_BYTES = 1 << 20


def limit_bodies(app: App) -> App:
    async def limited(scope: Any, receive: Any, send: Any) -> None:
        headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope.get("headers", [])
        }
        length = headers.get("content-length", "")
        declared = int(length) if length.isdecimal() else 0
        if declared <= ANONYMOUS_BYTES and "transfer-encoding" not in headers:
            return await app(scope, receive, send)
        limit = settings.MAX_UPLOAD_BYTES if await sync_to_async(_known)(headers) else ANONYMOUS_BYTES
        if declared > limit:
            return await _refuse(send, limit)
        received = 0

        async def counted() -> Any:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) <= limit:
                return message
            await _refuse(send, limit)
            return {"type": "http.disconnect"}

        return await app(scope, counted, send)

    return limited


def _known(headers: dict[str, str]) -> bool:
    close_old_connections()
    session = SessionStore(parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME))
    token = headers.get("authorization", "").partition(" ")[2]
    return "_auth_user_id" in session or find_token(token, scope=Scope.API) is not None


async def _refuse(send: Any, limit: int) -> None:
    who = " without signing in" if limit == ANONYMOUS_BYTES else ""
    headers = [(b"content-type", b"text/plain"), (b"connection", b"close")]
    await send({"type": "http.response.start", "status": 413, "headers": headers})
    await send(
        {"type": "http.response.body", "body": f"A request may hold {limit >> 20:,} MB{who}.".encode()}
    )
