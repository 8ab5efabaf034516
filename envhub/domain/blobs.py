import hashlib
from pathlib import Path
from typing import IO, Protocol


class Blobs(Protocol):
    """Bytes stored once, under the SHA-256 of their content."""

    def put(self, data: bytes) -> str: ...

    def put_file(self, path: Path) -> str:
        """Stream a file in as it is, so that `open` can seek in it. Meant for archives."""

    def get(self, digest: str) -> bytes: ...

    def open(self, digest: str) -> IO[bytes]: ...


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
