"""Credentials in configuration are dropped before anything is read or kept.

They are looked for in settings only, by name and by shape, and then removed wherever they occur. What an
agent merely typed or saw is evidence, and stays.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from envhub.formats.trajectories.values import decoded

REMOVED = "[removed]"
NAME = re.compile(
    r"((api|access|secret|private|license|subscription|auth|master)[_-]?keys?(_id)?|(?-i:_KEY|_PAT)|secret"
    r"|passw(or)?d|token|credentials?|creds|authorization|auth|cookie)$",
    re.IGNORECASE,
)
VARIABLE = re.compile(
    r"(?:^|_)(KEY|TOKEN|SECRET|(?<!TO_)PASS(?!_TO)|PASSWORD|PWD|CREDENTIALS?|DSN)(?:_|\d*$)"
)
HARMLESS_NAME = re.compile(
    r"(eos|bos|pad|unk|sep|stop|start|end|max|per|mask)[_-]?token$|_(file|path|name|var|limit)$|^pwd$",
    re.IGNORECASE,
)
SHAPE = re.compile(
    r"://[^/\s:@]+:([^/\s@]+)@"
    r"|(?i:key|token|secret|password)=([^\s&\"'$]{8,})"
    r"|\b((?:sk-|hf_|gh[pousr]_|github_pat_|xox[bp]-|AKIA|AIza)[\w-]{16,})"
)
# Transcripts, task data and results.
NOT_SETTINGS = {
    *("steps", "messages", "history", "trajectory_steps", "nodes", "samples", "events", "completion"),
    *("prompt", "message", "content", "instance", "ds", "tests_status", "stats", "tools", "tool_definitions"),
    *("toolUseResult", "args", "extras", "action", "observation", "arguments", "output", "input", "envhub"),
}
LONGEST_SETTING = 2000
SURELY_UNIQUE = 12  # a shorter value, such as "EMPTY", may also be an ordinary word elsewhere

Secrets = set[tuple[str, str]]  # name and value


def find_secrets(value: Any) -> Secrets:
    found: Secrets = set()
    pending = [("", value)]
    while pending:
        name, item = pending.pop()
        if isinstance(item, str):
            if name == "replay_config" and isinstance(inner := decoded(item), dict):
                pending.append(("", inner))
            elif len(item) < LONGEST_SETTING:
                found.update(_secrets_in(name, item))
        elif isinstance(item, dict):
            pending += [
                (key, inner)
                for key, inner in item.items()
                if inner and key not in NOT_SETTINGS and not (key == "trajectory" and isinstance(inner, list))
            ]
        elif isinstance(item, list):
            pending += [(name, inner) for inner in item]
    return found


def drop_secrets(data: bytes, secrets: Secrets) -> bytes:
    for name, value in sorted(secrets, key=lambda secret: -len(secret[1])):
        for spelling in _spellings(value):
            if len(value) >= SURELY_UNIQUE:
                data = data.replace(spelling, REMOVED.encode())
                continue
            lead = re.escape(name.encode()) + rb'\\*"\s*:\s*\[?\s*\\*"' if name else rb"[:=]"
            pattern = b"(" + lead + b")" + re.escape(spelling) + rb'(?=[\\"@&\s])'
            data = re.sub(pattern, rb"\1" + REMOVED.encode(), data)
    return data


def _secrets_in(name: str, value: str) -> Iterator[tuple[str, str]]:
    if _names_a_secret(name):
        if value.strip("* ") and value != REMOVED and not value.startswith("${"):
            yield name, value
    elif len(value) >= SURELY_UNIQUE and not name.endswith(("id", "_at", "name", "checksum")):
        for match in SHAPE.finditer(value):
            if (secret := match[match.lastindex or 0]) != REMOVED:
                yield "", secret


@lru_cache(maxsize=4096)
def _names_a_secret(name: str) -> bool:
    name = name[-80:]
    return bool(NAME.search(name) or VARIABLE.search(name)) and not HARMLESS_NAME.search(name)


def _spellings(value: str) -> list[bytes]:
    """As JSON writes it, with either kind of escapes, and as JSON inside a JSON string."""
    once = {json.dumps(value, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    once |= {spelling.replace("/", "\\/") for spelling in once}
    twice = {json.dumps(spelling, ensure_ascii=False)[1:-1] for spelling in once}
    return [spelling.encode() for spelling in sorted(once | twice, key=len, reverse=True)]
