"""Files that hold both a project's own settings and its test runner's. Only the runner's are put back."""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable
from functools import partial
from typing import Any

import tomli_w

TOML_KEYS = [
    ("tool", "pytest"),
    ("tool", "tox"),
    ("project", "entry-points", "pytest11"),
    ("tool", "poetry", "plugins", "pytest11"),
    ("tool", "flit", "entrypoints", "pytest11"),
]
JSON_KEYS = [
    *((runner,) for runner in ("jest", "mocha", "ava", "vitest", "tap")),
    *(("scripts", script) for script in ("test", "pretest", "posttest")),
]
RUNNER_SECTION = re.compile(
    r"\[\s*((tool:)?pytest|pytest11|tox(:tox)?|testenv\b[^\]]*|nosetests|unittest)\s*\]"
)
PLUGIN_OPTION = re.compile(r"^pytest11\s*[=:].*\n?(?:[ \t]+.*\n?|\n)*", re.M)
RUNNER_IN_MAKEFILE = re.compile(r"test|check|echo|printf|SHELL|python|include|\bcat\b|\.IGNORE", re.I)


def without_runner_edits(path: str, before: str, after: str) -> str | None:
    """`after` with the runner's settings as they were `before`. None for any other kind of file."""
    restore = RESTORERS.get(posixpath.basename(path))
    try:
        return restore and restore(before, after)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return before  # what cannot be read cannot be told apart


def _restore_keys(
    load: Callable[[str], Any],
    dump: Callable[[Any], str],
    keys: list[tuple[str, ...]],
    before: str,
    after: str,
) -> str:
    old, new = load(before) if before.strip() else {}, load(after) if after.strip() else {}
    changed = [key for key in keys if _value(old, key) != _value(new, key)]
    for key in changed:
        table = new
        for name in key[:-1]:
            table = table.setdefault(name, {})
        table[key[-1]] = _value(old, key)
        if table[key[-1]] is None:
            del table[key[-1]]
    return dump(new) if changed else after


def _value(table: Any, key: tuple[str, ...]) -> Any:
    for name in key:
        table = table.get(name) if isinstance(table, dict) else None
    return table


def _restore_sections(before: str, after: str) -> str:
    (_, old_runner), (new_rest, new_runner) = _sections(before), _sections(after)
    if PLUGIN_OPTION.findall(before) != PLUGIN_OPTION.findall(after):
        return before
    return after if old_runner.split() == new_runner.split() else f"{new_rest}\n{old_runner}"


def _sections(text: str) -> tuple[str, str]:
    """The project's part and the runner's. Lines are split as pytest's own reader splits them."""
    parts, is_runner = ["", ""], False
    for line in text.removeprefix("\ufeff").splitlines(keepends=True):
        if line.startswith("["):
            is_runner = bool(RUNNER_SECTION.match(line))
        parts[is_runner] += line
    return parts[0], parts[1]


def _all_or_nothing(marker: re.Pattern[str], before: str, after: str) -> str:
    changed = set(before.splitlines()) ^ set(after.splitlines())
    return before if any(map(marker.search, changed)) else after


def without_recipe_edits(before: str, after: str) -> str:
    """For a Makefile that the tests are run with: a new source file is fine, a new way to test is not."""
    return _all_or_nothing(RUNNER_IN_MAKEFILE, before, after)


RESTORERS: dict[str, Callable[[str, str], str]] = {
    "pyproject.toml": partial(_restore_keys, tomllib.loads, tomli_w.dumps, TOML_KEYS),
    "package.json": partial(_restore_keys, json.loads, partial(json.dumps, indent=2), JSON_KEYS),
    "setup.cfg": _restore_sections,
    "tox.ini": _restore_sections,
    "entry_points.txt": _restore_sections,
    "setup.py": partial(_all_or_nothing, re.compile("pytest11")),
}
