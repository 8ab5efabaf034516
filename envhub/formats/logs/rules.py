"""From statuses to a score.

This module and the parsers are copied into exported Harbor tasks, so they use only Python 3.10's own library.
"""

import re
from typing import Any

from envhub.formats.logs.base import ERROR, FAILED, MISSING, PASSED, SKIPPED, XFAIL, Parser, without_colour

WORST_FIRST = [ERROR, FAILED, SKIPPED, XFAIL, PASSED]


def statuses_in(text: str, parser: Parser) -> dict[str, str]:
    return dict(parser.read(re.split(r"\r\n|\r|\n", without_colour(text))))


def score(task: Any, statuses: dict[str, str], parser: Parser) -> tuple[float, dict[str, str]]:
    """`task` is a Task, or anything with its rule, lists of tests and options."""
    if task.rule == "exact-map":
        found = _look_up(list(task.expected), statuses, parser) | statuses
        return float(bool(found) and found == task.expected), found
    found, good = _look_up([*task.fail_to_pass, *task.pass_to_pass], statuses, parser), {PASSED, XFAIL}
    # Some runners name only their failures. Even then, an empty log is no pass.
    if task.options.get("fail_only") and statuses:
        good.add(MISSING)
    fixed = all(found[test] in good for test in task.fail_to_pass)
    kept = all(found[test] in good or found[test] == SKIPPED for test in task.pass_to_pass)
    return float(bool(found) and fixed and kept), found


def _look_up(tests: list[str], statuses: dict[str, str], parser: Parser) -> dict[str, str]:
    """Tasksets list ids as their own parser saw them. One that stands for several tests takes the worst."""
    by_alias: dict[str, str] = {}
    if any(test not in statuses for test in tests):
        for test, status in statuses.items():
            for alias in parser.aliases(test):
                by_alias[alias] = min(status, by_alias.get(alias, status), key=WORST_FIRST.index)
    return {test: statuses.get(test) or by_alias.get(test, MISSING) for test in tests}
