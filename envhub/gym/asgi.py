import asyncio
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

App = Callable[[Any, Any, Any], Awaitable[None]]


def wrap(site: App) -> App:
    """Give /env/ to the environment's routes, and all else to Django."""
    routes: App | None = None

    async def application(scope: Any, receive: Any, send: Any) -> None:
        nonlocal routes
        if scope["type"] == "lifespan":
            for stage in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})
        elif scope["path"].startswith("/env/"):
            # The MCP SDK takes a second to import, which most sites never need to spend.
            routes = routes or (await asyncio.to_thread(import_module, "envhub.gym.app")).app
            await routes(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await site(scope, receive, send)

    return application
