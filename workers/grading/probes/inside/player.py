"""Runs probes with no test runner in sight, each in a process of its own."""

from __future__ import annotations

import importlib
import io
import json
import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any

from .describing import Describer, describe
from .folders import contents
from .operations import CHECKS, OPERATIONS
from .values import decode, is_linked

FOLDER = os.path.dirname(__file__)
SECONDS_EACH, REPEATS, MAX_LINES = 3, 8, 200


class Play:
    def __init__(self, root: str, traced: list[str]) -> None:
        self.traced = {os.path.join(root, path): path for path in traced}
        self.lines: set[tuple[str, int]] = set()
        self.results: list[Any] = []
        self.describer, self.left = Describer(), ""

    def outcome(self, operations: list[dict[str, Any]]) -> dict[str, Any]:
        sys.stdout = printed = io.StringIO()
        sys.settrace(self._enter if self.traced else None)
        try:
            check, seen = self._run(operations)
        except (Exception, SystemExit) as error:
            check, seen = f"raises {type(error).__name__}", ""
        sys.settrace(None)
        shown = (
            describe(printed.getvalue()) if printed.tell() and not operations[-1].get("used", True) else ""
        )
        outcome = {"check": check, "seen": seen, "printed": shown, "left": self.left}
        return {**outcome, "impostor": self.describer.impostor, "lines": sorted(self.lines)[:MAX_LINES]}

    def _run(self, operations: list[dict[str, Any]]) -> tuple[str, str]:
        *earlier, last = operations
        for operation in earlier:
            with suppress(*[Exception, SystemExit] * bool(operation.get("raised"))):
                self.results.append(None)
                for _ in range(operation.get("times", 1)):
                    self.results[-1] = OPERATIONS[operation["name"]](*map(self._value, operation["operands"]))
        operands = [self._value(each) for each in last["operands"]]
        if last["name"] not in CHECKS:
            folders = [self.results[at] for at, each in enumerate(earlier) if each["name"] == "folder"]
            before = _files_in(folders)
            result = OPERATIONS[last["name"]](*operands)
            after = _files_in(folders)
            changed = {
                name: after.get(name) for name in {*before, *after} if before.get(name) != after.get(name)
            }
            self.left = describe(changed) if changed else ""
            return "returns", describe(result) if last.get("used") else ""
        seen = self.describer.describe(
            *(each for at, each in enumerate(operands) if is_linked(last["operands"][at]))
        )
        return str(bool(CHECKS[last["name"]](*operands))), seen

    def _value(self, value: Any) -> Any:
        if not is_linked(value):
            return decode(value, self._value)
        if value[0] == "import":
            module = importlib.import_module(value[1])
            return _member(module, value[2]) if value[2] else module
        result = self.results[value[1]]
        return result[value[2]] if len(value) > 2 else result

    def _enter(self, frame: Any, event: str, argument: Any) -> Any:
        name = frame.f_code.co_filename
        if name not in self.traced:
            self.traced[name] = self.traced.get(os.path.realpath(name), "")
        return self._line if self.traced[name] else None

    def _line(self, frame: Any, event: str, argument: Any) -> Any:
        if event == "line":
            self.lines.add((self.traced[frame.f_code.co_filename], frame.f_lineno))
        return self._line


def _files_in(folders: list[Any]) -> dict[str, str]:
    return {name: text for folder in folders for name, text in (contents(folder) or {}).items()}


def _member(module: Any, name: str) -> Any:
    return (
        getattr(module, name)
        if hasattr(module, name)
        else importlib.import_module(f"{module.__name__}.{name}")
    )


def main() -> None:
    with open(os.path.join(FOLDER, "job"), encoding="utf-8") as file:
        job = json.load(file)
    root, deadline = os.path.realpath(job["root"]), time.monotonic() + job["seconds"]
    output = os.open(os.path.join(FOLDER, "record"), os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC)
    sys.path[:], sys.argv[:] = job["start"]["path"], ["main.py"]
    os.environ.update(job["start"]["env"])
    with suppress(OSError):
        os.chdir(job["start"]["folder"])
    for name in job["imports"]:
        with suppress(Exception):  # it may be the very module that the task asks for
            importlib.import_module(name)
    for number, operations in enumerate(job["programs"]):
        if time.monotonic() > deadline:
            break
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        try:
            signal.alarm(SECONDS_EACH)
            signal.setitimer(signal.ITIMER_PROF, job["cpu"])
            outcome = Play(root, job["traced"]).outcome(operations)
            os.write(output, f"{json.dumps([number, outcome])}\n".encode())
            for _ in range(REPEATS * job["again"]):
                outcome["later"] = Play(root, []).outcome(operations)["check"]
            os.write(output, f"{json.dumps([number, outcome])}\n".encode() * job["again"])
        finally:
            os._exit(0)
