"""A row's values, in whatever shape a file format gave them."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping
from typing import Any

from envhub.domain.errors import BadInput

DIFF = re.compile(r"^(diff --git |--- .*\n\+\+\+ )", re.MULTILINE)
CRLF_DIFF = re.compile(r"^(diff --git |\+\+\+ ).*\r$", re.MULTILINE)
QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
MAX_LITERAL = 1 << 16


class BadField(BadInput):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field} {problem}")


class Fields:
    """A blank cell, a null and a missing column all mean the same: not given."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self.values, self.prefix = values, prefix

    def get(self, name: str) -> Any:
        value = self.values.get(name)
        if isinstance(value, str):
            return value if value and not value.isspace() else None
        return None if isinstance(value, float) and math.isnan(value) else value

    def has(self, name: str) -> bool:
        return self.get(name) is not None

    def drop(self, name: str) -> None:
        self.values = {key: value for key, value in self.values.items() if key != name}

    def bad(self, name: str, problem: str) -> BadField:
        return BadField(self.prefix + name, problem)

    def text(self, name: str, *, required: bool = False) -> str:
        value = self.get(name)
        if value is None and required:
            raise self.bad(name, "is missing")
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, int | float) and not isinstance(value, bool):
            return str(value)
        raise self.bad(name, f"must be text, not {_shown(value)}")

    def word(self, name: str, *, required: bool = False, most: int = 300) -> str:
        """One line, such as an id or an image's name."""
        value = self.text(name, required=required).strip()
        if len(value) > most:
            raise self.bad(name, f"is longer than {most} characters")
        if not value.isprintable():
            raise self.bad(name, f"holds a line break or another unprintable character: {_shown(value)}")
        return value

    def command(self, name: str) -> str:
        value = "\n".join(self.texts(name)) if isinstance(self.get(name), list) else self.text(name)
        if "\0" in value:
            raise self.bad(name, "holds a NUL character")
        return value.replace("\r\n", "\n").strip()

    def patch(self, name: str) -> str:
        value = self.text(name)
        if "\r" in value and CRLF_DIFF.search(value):
            value = value.replace("\r\n", "\n")
        if value and not DIFF.search(value):
            raise self.bad(name, f"is not a unified diff: {_shown(value)}")
        return value if not value or value.endswith("\n") else value + "\n"

    def number(self, name: str) -> float | None:
        value = self.get(name)
        if value is None:
            return None
        try:
            if not isinstance(value, bool) and 0 < float(value) < 1e9:
                return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.bad(name, f"must be a number above 0, not {_shown(value)}")

    def texts(self, name: str) -> list[str]:
        """A list, a list written out as JSON or as Python prints it, or one item a line."""
        value = self.get(name)
        if isinstance(value, str):
            value = _list_in(value.strip())
            if value is None:
                raise self.bad(name, f"is not a whole JSON list of strings: {_shown(self.get(name))}")
        if value is None:
            return []
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise self.bad(name, f"must be a list of strings, not {_shown(value)}")
        return value

    def tests(self, name: str) -> list[str]:
        tests, cell = self.texts(name), self.get(name)
        if isinstance(cell, str) and "[" not in cell and any(test.count(".py::") > 1 for test in tests):
            raise self.bad(name, "has several tests on one line; write them as a JSON list")
        return list(dict.fromkeys(filter(str.strip, tests)))

    def table(self, name: str) -> "Fields":
        value = self.get(name)
        if isinstance(value, str):
            value = _object_in(value)
        if not isinstance(value, dict) and self.has(name):
            raise self.bad(name, f"must be a JSON object, not {_shown(self.get(name))}")
        return Fields(value or {}, f"{self.prefix}{name}.")

    def tables(self, name: str) -> list["Fields"]:
        value = self.get(name) or []
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            raise self.bad(name, f"must be a list of objects, not {_shown(value)}")
        return [Fields(item, f"{self.prefix}{name}.") for item in value]

    def strings(self, name: str) -> dict[str, str]:
        """Parquet gives every row the keys of all rows, with nulls for those that it lacks."""
        table = self.table(name)
        return {str(key): table.text(key) for key, value in table.values.items() if value is not None}


def _list_in(text: str) -> Any:
    if not text.startswith("["):
        return [line.strip() for line in text.splitlines()]
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        # NumPy prints no commas, so the items are taken one by one. Its "..." for omitted ones is refused.
        if not re.fullmatch(r"\[[\s,]*\]", QUOTED.sub("", text)):
            return None
        return [_literal(item) for item in QUOTED.findall(text)]


def _object_in(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _literal(text)


def _literal(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text) if len(text) <= MAX_LITERAL else None
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _shown(value: Any) -> str:
    text = repr(value[:60] if isinstance(value, str) else value)
    return text if len(text) <= 60 else text[:57] + "..."
