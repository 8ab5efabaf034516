"""The data folder, and the few things that are settled in it before Django starts."""

import hashlib
import os
import secrets
import tempfile
from pathlib import Path

from platformdirs import user_data_path

MAX_SOCKET_PATH = 100


def find_home() -> Path:
    home = Path(os.environ.get("ENVHUB_HOME") or user_data_path("envhub")).expanduser().resolve()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home


def secret(path: Path) -> str:
    """The secret kept at `path`, made on first use. Linking it in place lets racing processes agree."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            try:
                os.link(draft.name, path)
            except FileExistsError:
                return path.read_text().strip()
    return path.read_text().strip()


def broker_socket(home: Path) -> Path:
    """In the data folder, unless its path is too long for a socket or would not survive in a URL."""
    path = home / "broker.sock"
    if len(bytes(path)) <= MAX_SOCKET_PATH and str(path).isascii() and not set(str(path)) & set(" %?#;"):
        return path
    name = hashlib.sha256(secret(home / "secret-key").encode() + bytes(home)).hexdigest()[:20]
    return Path("/tmp") / f"envhub-{name}" / "broker.sock"
