"""Values out of other people's JSON, where any field may be missing, null or of another type."""

import json
import math
from datetime import UTC, datetime
from typing import Any

from envhub.domain.step import Usage

Row = dict[str, Any]
LARGEST = 2**53
YEAR_3000 = 32_503_680_000


def obj(value: Any, *keys: str) -> Row:
    """The object at a path of keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def objects(value: Any) -> list[Row]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def first(row: Row, *keys: str) -> Any:
    for key in keys:
        if (value := row.get(key)) is not None:
            return value
    return None


def has(value: Any, *keys: str) -> bool:
    return isinstance(value, dict) and all(key in value for key in keys)


def text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def decoded(value: Any) -> Any:
    """Several tools store JSON inside a string."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        inner = json.loads(value)
    except (ValueError, RecursionError):
        return value
    return without_surrogates(inner) if "\\ud" in value or "\\uD" in value else inner


def without_surrogates(value: Any) -> Any:
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def number(value: Any) -> float | None:
    if not isinstance(value, int | float | str):
        return None
    try:
        result = float(value)
    except (ValueError, OverflowError):
        return None
    return result if math.isfinite(result) and abs(result) < LARGEST else None


def whole(value: Any) -> int | None:
    if type(value) is int and -LARGEST < value < LARGEST:
        return value
    result = number(value)
    return None if result is None else int(result)


def verdict(value: Any) -> float | None:
    """A score that may be a number, a boolean or a word."""
    if isinstance(value, str) and value.strip().lower() in ("true", "false"):
        return float(value.strip().lower() == "true")
    return number(value)


def numbers(value: Any) -> dict[str, float]:
    return {name: part for name, item in obj(value).items() if (part := number(item)) is not None}


def moment(value: Any) -> float | None:
    """Seconds since the epoch. A time without a zone is taken as UTC; one without a date is no moment."""
    if isinstance(value, str):
        try:
            time = datetime.fromisoformat(value.removesuffix(" UTC"))
            value = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        except (ValueError, OverflowError):
            return None
    return float(value) if isinstance(value, int | float) and 0 < value < YEAR_3000 else None


def between(start: Any, end: Any) -> float | None:
    start, end = moment(start), moment(end)
    return end - start if start and end and end >= start else None


def usage(tokens_in: Any = None, tokens_out: Any = None, cached: Any = None, cost: Any = None) -> Usage:
    used = Usage(
        input_tokens=whole(tokens_in),
        output_tokens=whole(tokens_out),
        cached_tokens=whole(cached),
        cost=number(cost),
    )
    if used.cached_tokens and used.input_tokens is not None and used.cached_tokens > used.input_tokens:
        used.input_tokens += used.cached_tokens  # this writer counts them apart
    if used.cost == 0 and used.tokens:
        used.cost = None  # what tools write for a model whose price they do not know
    return used


def provider_usage(value: Any, cost: Any = None) -> Usage | None:
    """The `usage` of a reply from OpenAI's two APIs or Anthropic's."""
    if not (used := obj(value)):
        return None if cost is None else usage(cost=cost)
    tokens_in = whole(first(used, "prompt_tokens", "input_tokens"))
    details = obj(first(used, "prompt_tokens_details", "input_tokens_details"))
    cached = first(details, "cached_tokens") or first(used, "cache_read_input_tokens", "cached_input_tokens")
    if tokens_in is not None and "prompt_tokens" not in used:
        apart = ("cache_read_input_tokens", "cache_creation_input_tokens")
        tokens_in += sum(whole(used.get(key)) or 0 for key in apart)
    tokens_out = first(used, "completion_tokens", "output_tokens")
    return usage(tokens_in, tokens_out, cached, used.get("cost") if cost is None else cost)
