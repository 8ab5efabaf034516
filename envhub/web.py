"""One web process, serving on a socket that `envhub serve` has opened: python -m envhub.web FD."""

import socket
import sys

import uvicorn

if __name__ == "__main__":
    config = uvicorn.Config(
        "envhub.asgi:application", log_config=None, server_header=False, timeout_graceful_shutdown=2
    )
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=int(sys.argv[1]))])
