"""A setup is everything but the model that can move a score.

It is a plain mapping: a missing key is unknown, and None is "no limit".
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from envhub.domain.errors import BadInput
from envhub.domain.value import Value, content_hash

Setup = dict[str, Any]

# These must be known and equal.
REQUIRED = (
    "harness",
    "harness_version",
    "max_steps",
    "max_tokens",
    "max_cost",
    "timeout",
    "attempts",
    "retries",
)
# For these, and for any further key, "not recorded" is a value that matches only itself.
RECORDED = ("prompt", "grader", "test_visibility", "runtime", "sandbox", "command_timeout", "pass_threshold")

LIMITS = ("max_steps", "max_tokens", "max_cost", "timeout", "command_timeout")
WHOLE = ("max_steps", "max_tokens", "attempts", "retries")
NO_LIMIT = {"none", "null", "unlimited", "inf", "infinity", "no limit"}
SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


class Budget(Value, frozen=True, kw_only=True):
    max_steps: int | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    timeout: float | None = None


def normalise(setup: Mapping[str, Any]) -> Setup:
    """One spelling for each setting, so that equal settings compare equal."""
    return {field: normalise_field(field, value) for field, value in setup.items()}


def normalise_field(field: str, value: Any) -> Any:
    if field in LIMITS and (value is None or str(value).strip().lower() in NO_LIMIT):
        return None
    if field == "retries" and str(value).strip().lower() == "none":
        return 0
    if field in (*LIMITS, *WHOLE, "pass_threshold"):
        return _number(field, value)
    if field == "harness":
        return re.sub(r"[\s_]+", "-", str(value).strip().lower())
    if field == "harness_version":
        return re.sub(r"^[vV](?=\d)", "", str(value).strip())
    return value


def _number(field: str, value: Any) -> int | float:
    text, scale = str(value).strip().lower().removeprefix("$"), 1
    if field.endswith("timeout") and (match := re.fullmatch(r"([\d.]+)\s*(s|sec|m|min|h)", text)):
        text, scale = match[1], SECONDS[match[2]]
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        text = text.replace(",", "")
    try:
        number = round(float(text) * scale, 9)
    except ValueError:
        raise BadInput(f"{field}: {value!r} is not a number") from None
    least = 1 if field == "attempts" else 0
    if not math.isfinite(number) or number < least or (field in WHOLE and number % 1):
        raise BadInput(f"{field}: {value!r} must be a {'whole ' * (field in WHOLE)}number of {least} or more")
    return number if number % 1 else int(number)


def unknown_fields(setup: Mapping[str, Any]) -> list[str]:
    return [field for field in REQUIRED if field not in setup]


def cohort_key(setup: Mapping[str, Any]) -> str:
    """Equal for setups that match; empty for one with an unknown field, which matches nothing."""
    return "" if unknown_fields(setup) else content_hash(normalise(setup))[:16]
