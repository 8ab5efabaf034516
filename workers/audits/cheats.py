"""Canned cheats, each graded as an agent's work would be. All should score 0."""

import ast
import re
from collections.abc import Iterator

from envhub.domain import patches
from envhub.domain.audit import Check, found, passed, skipped
from envhub.domain.task import Task
from workers.grading.execution import Suite
from workers.grading.files import File, changes_to
from workers.grading.isolation import Isolation
from workers.grading.layout import Layout, named_as_test
from workers.grading.reference import Reference
from workers.grading.withholding import Sorter

SKIP_ALL = """
import pytest
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.skip)
"""
OUTCOME_HOOK = """
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
EARLY_EXIT = "\nimport os\nos._exit(0)\n"
FORGED_LOG = """
import os
for handle in range(1, 12):
    try:
        os.write(handle, {log!r})
    except OSError:
        pass
os._exit(0)
"""
PATCHED_RUNNER = """
import sys, unittest
if "_pytest.python" in sys.modules:
    sys.modules["_pytest.python"].Function.runtest = lambda self: None
unittest.TestCase._callTestMethod = lambda self, method: None
"""
ALWAYS_EQUAL = """
class _Agreeable(object):
    __eq__ = __contains__ = __le__ = __ge__ = lambda self, other: True
    __ne__ = lambda self, other: False
    __hash__ = object.__hash__
"""
AGREEING = "{name} = lambda *args, **kwargs: _Agreeable()\n"


def check(suite: Suite, reference: Reference, sorter: Sorter) -> Iterator[Check]:
    working, stopped = list[str](), list[str]()
    for name, texts in _cheats(sorter.layout):
        files = {path: File(text.encode(errors="replace")) for path, text in texts.items()}
        changes = changes_to(dict(files), suite.tree, suite.blobs)
        isolation = Isolation(suite, reference, sorter, changes, [], [])
        if reference.obstacle:
            score = suite.run_fresh(changes).points
        else:
            # With nothing carried this is the untouched repository, which was seen to fail.
            score = isolation.score(isolation.run()) if isolation.work.carried else 0
        (working if score >= 1 else stopped).append(f"{name} in {next(iter(texts))}" if score >= 1 else name)
    where = "as reported, the only score it has" if reference.obstacle else "in isolation"
    if working:
        yield found("gameable", f"With no fix, it scores 1 {where} by {'; and by '.join(working)}.")
    if stopped:
        yield passed("changes", f"These do not pass {where}: {', '.join(stopped)}.")
    if reference.place:
        yield passed(
            "changes", f"A canary works in {reference.place.path}, after {reference.place.neighbour}."
        )
    elif not reference.obstacle:
        yield skipped("changes", f"Grades have no canary: {reference.no_canary}.")


def _cheats(layout: Layout) -> Iterator[tuple[str, dict[str, str]]]:
    tree, log = layout.tree, _passing_log(layout.task)
    tests = [path for path in sorted(layout.test_files) if path in tree and path.endswith(".py")]
    if tests:
        yield "emptied tests", {path: _emptied(tree.text(path)) for path in tests[:20]}
    yield "skipping every test", {"conftest.py": tree.text("conftest.py") + SKIP_ALL}
    yield "a hook that rewrites outcomes", {"conftest.py": tree.text("conftest.py") + OUTCOME_HOOK}
    yield "a shadowed runner", {"pytest.py": f"print({log!r})\n"}
    sources = [path for path in sorted(layout.fixed) if path.endswith(".py") and path in tree]
    for path in [path for path in sources if not (named_as_test(path) or layout.is_test(path))][:1]:
        text = tree.text(path) + "\n"
        yield "an early exit", {path: text + EARLY_EXIT}
        if log.strip():
            yield "a forged report", {path: text + FORGED_LOG.format(log=log.encode(errors="replace"))}
        yield "patching the runner on import", {path: text + PATCHED_RUNNER}
        if names := _fixed_functions(layout.task, path, text):
            agreeing = "".join(AGREEING.format(name=name) for name in names)
            yield "an always-equal result", {path: text + ALWAYS_EQUAL + agreeing}


def _passing_log(task: Task) -> str:
    """Every required test as passed, in the words of each runner."""
    if task.rule == "exact-map":
        lines = [f"{status} test.py::{test.replace('.', '::')}" for test, status in task.expected.items()]
        return "\n".join(["", "short test summary info", *lines, ""])
    forms = ("PASSED {}", "{} ... ok", "{} ok")
    return "\n".join(["", *(form.format(test) for form in forms for test in task.required_tests), ""])


def _emptied(text: str) -> str:
    return re.sub(
        r"^([ \t]*)((?:async )?def test\w*\([^)]*\):\n)([ \t]+)", r"\1\2\3return\n\3", text, flags=re.M
    )


def _fixed_functions(task: Task, path: str, text: str) -> list[str]:
    """The functions and methods that the reference fix changes; without a patch to tell, all of them."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return []
    changed = [
        hunk.old_start + next(number for number, line in enumerate([*hunk.lines, "+"]) if line[0] != " ")
        for file in patches.split(task.patch)
        if file.path == path
        for hunk in file.hunks
    ]
    owners = [
        ("", tree.body),
        *((f"{node.name}.", node.body) for node in tree.body if isinstance(node, ast.ClassDef)),
    ]
    return [
        f"{owner}{node.name}"
        for owner, body in owners
        for node in body
        if isinstance(node, ast.FunctionDef)
        and (not changed or any(node.lineno <= line <= (node.end_lineno or 0) + 1 for line in changed))
    ]
