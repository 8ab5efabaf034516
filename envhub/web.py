"""One web process, serving on a socket that `envhub serve` has opened: python -m envhub.web FD."""

import socket
import sys

import uvicorn

if __name__ == "__main__":
    # No ping time-out: a trainer may block its event loop for minutes, and idle episodes end anyway.
    config = uvicorn.Config(
        "envhub.asgi:application",
        log_config=None,
        server_header=False,
        timeout_graceful_shutdown=2,
        ws_ping_timeout=None,
    )
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=int(sys.argv[1]))])
