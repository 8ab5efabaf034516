"""A test's record, cut into programs: one check each, and the operations that lead up to it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from workers.grading.probes.inside.operations import ARGUMENTS, ASSIGNMENTS, CHANGES, CHECKS
from workers.grading.probes.inside.values import CONTAINERS, is_linked

MAX_OPERATIONS, MAX_PROGRAMS = 80, 300
WHOLE = "the suite"  # in place of a test's name

Operation = dict[str, Any]
Program = list[Operation]  # results are referred to by their place in it


@dataclass
class Record:
    start: dict[str, Any] = field(default_factory=dict)  # the tests' Python, path, folder and variables
    imports: list[str] = field(default_factory=list)
    programs: list[tuple[str, Program]] = field(default_factory=list)  # with the name of their test


def read_record(data: bytes, *, whole: bool) -> Record:
    """With `whole`, no test is a function of its own, and all that a process did counts as one."""
    record, pending, known = Record(), dict[int, list[Operation]](), dict[str, Operation]()
    for entry in _entries(data):
        if not record.programs:
            record.start = entry.get("start", record.start)
        if "import" in entry:
            record.imports += [entry["import"]] * (entry["import"] not in record.imports)
        elif "id" in entry:
            known[entry["id"]] = entry
            pending.setdefault(entry["process"], []).append(entry)
        elif "test" in entry and (operations := pending.pop(entry["process"], [])) and entry["test"]:
            _add(record, entry["test"], operations, known)
    for operations in pending.values() if whole else ():
        _add(record, WHOLE, operations, known)
    return record


def _add(record: Record, test: str, operations: list[Operation], known: dict[str, Operation]) -> None:
    ends = _ends(operations)[: MAX_PROGRAMS - len(record.programs)]
    programs = (_program(last, operations, known) for last in ends)
    record.programs += [(test, each) for each in programs if 0 < len(each) <= MAX_OPERATIONS]


def _entries(data: bytes) -> Iterator[Operation]:
    for line in data.splitlines():
        with suppress(ValueError):  # the run may have been stopped in the middle of a line
            yield json.loads(line)


def _ends(operations: list[Operation]) -> list[Operation]:
    """Checks, and whatever else the test did without using the result in a recorded way."""
    used = {source for each in operations for source in sources_of(each["operands"])}
    return [
        each
        for each in operations
        if each["id"] not in used and each["name"] not in (*ARGUMENTS, *ASSIGNMENTS)
    ]


def sources_of(values: list[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list) and value[0] == "result":
            yield value[1]
        elif isinstance(value, list) and value[0] in CONTAINERS:
            yield from sources_of(value[1:])


def _program(last: Operation, test: list[Operation], known: dict[str, Operation]) -> Program:
    """What `last` is computed from, and each earlier call that may have changed a part of that."""
    needed = _ancestry(last, known)
    changes = [each for each in test[: test.index(last)] if each["name"] in CHANGES]
    for _ in range(2):
        for change in changes[-MAX_OPERATIONS:]:
            ancestry = _ancestry(change, known)
            sets_a_global = not change.get("used", True) and len(ancestry) <= 2 and not change.get("raised")
            if sets_a_global or not needed.isdisjoint(ancestry):
                needed |= ancestry
    if not needed <= known.keys():
        return []
    places = {key: at for at, key in enumerate(key for key in known if key in needed)}
    return [_renumbered(known[key], places) for key in places]


def _ancestry(operation: Operation, known: dict[str, Operation]) -> set[str]:
    found, waiting = set[str](), [operation["id"]]
    while waiting and len(found) <= MAX_OPERATIONS:
        if (key := waiting.pop()) not in found:
            found.add(key)
            waiting += sources_of(known[key]["operands"]) if key in known else []
    return found | set(waiting)


def _renumbered(operation: Operation, places: dict[str, int]) -> Operation:
    def moved(value: Any) -> Any:
        if isinstance(value, list) and value[0] == "result":
            return ["result", places.get(value[1], len(places)), *value[2:]]
        is_container = isinstance(value, list) and value[0] in CONTAINERS
        return [value[0], *map(moved, value[1:])] if is_container else value

    kept = {key: value for key, value in operation.items() if key not in ("id", "process")}
    return kept | {"operands": list(map(moved, operation["operands"]))}


def inputs_of(operation: Operation) -> slice:
    """Which operands are data that goes in: not names, and not what a check expects."""
    if operation["name"] in CHECKS:
        return slice(0, 0)
    return slice({"call": 2, "getattr": 2, "setattr": 2}.get(operation["name"], 0), None)


def subjects_of(program: Program) -> list[Any]:
    """What the program ends by looking at."""
    if program[-1]["name"] not in CHECKS:
        return [["result", len(program) - 1]]
    return [each for each in program[-1]["operands"] if is_linked(each)]
