"""A refusal in words that a run's owner understands, with the ways forward."""

import json
from dataclasses import dataclass
from typing import Any

from envhub.comparisons.gate import (
    MULTIPLIER,
    NOT_RECORDED,
    UNKNOWN,
    Mismatch,
    Refusal,
    fields_of,
    setup_of,
    value_of,
)
from envhub.core.filters import dollars, duration
from envhub.domain.setup import LIMITS, Setup, unknown_fields
from envhub.imports.declaring import FIELDS
from envhub.runs.models import Run

NAMES = {
    "harness": "harness",
    "harness_version": "harness version",
    "max_steps": "step limit",
    "max_tokens": "token limit",
    "max_cost": "cost limit",
    "timeout": "time limit",
    "attempts": "attempts per task",
    "retries": "retries after an error",
    "command_timeout": "time limit of a command",
    "sandbox": "sandbox limits",
    "regraded_by": "regrading",
}

DECLARING_FAILS = "Declaring cannot mend a field that differs: both models must be run under one setup."


@dataclass
class Line:
    """One field of two setups side by side."""

    field: str
    name: str
    a: str
    b: str
    problem: str  # empty where they match


def name_of(field: str) -> str:
    return NAMES.get(field, field.replace("_", " "))


def shown(field: str, value: Any) -> str:
    if value is None and field in LIMITS:
        return "no limit"
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return ", ".join(f"{key} {shown('', inner)}" for key, inner in sorted(value.items()))
    if field.endswith("timeout") and isinstance(value, int | float):
        return f"{value:,} s" + (f" ({duration(value).removesuffix(' 0 s')})" if value >= 120 else "")
    if field == "max_cost" and value == round(value, 2):
        return dollars(value)
    return f"{value:,}" if type(value) is int else json.dumps(value)


def setup_lines(setup: Setup) -> list[tuple[str, str]]:
    return [(name_of(field), shown(field, value_of(setup, field))) for field in fields_of(setup)]


def side_by_side(refusal: Refusal) -> list[Line]:
    """What does not match comes first."""
    a, b = setup_of(refusal.a), setup_of(refusal.b)
    problems = {mismatch.field: mismatch for mismatch in refusal.mismatches}
    rest = [Mismatch(field, value_of(a, field), value_of(b, field)) for field in fields_of(a, b)]
    rest = [row for row in rest if row.field != MULTIPLIER or row.a == row.b]  # else the time limit tells it
    return [
        Line(
            row.field,
            name_of(row.field),
            shown(row.field, row.a),
            shown(row.field, row.b),
            _problem(row) if row.field in problems else "",
        )
        for row in [*problems.values(), *(row for row in rest if row.field not in problems)]
    ]


def reasons(refusal: Refusal) -> list[str]:
    names, found = (refusal.a.name, refusal.b.name), []
    for row in refusal.mismatches:
        a, b = shown(row.field, row.a), shown(row.field, row.b)
        if row.field == "tasks":
            found.append(f"No task can be paired: {names[0]} has {a}; {names[1]} has {b}.")
        elif row.field == "results":
            found += [
                f"{name} has no score on the shared tasks: {state}."
                for name, state in zip(names, (a, b), strict=True)
                if state != "graded"
            ]
        elif row.field == "regraded_by":
            found.append("They were not regraded alike. Regrade both, and their scores come from one grader.")
        elif UNKNOWN not in (row.a, row.b):
            found.append(f"They differ in {name_of(row.field)}: {names[0]} has {a}, and {names[1]} has {b}.")
    for run in dict.fromkeys((refusal.a, refusal.b)):
        if unknown := unknown_fields(run.setup):
            found.append(f"{run.name} does not say what it had for: {', '.join(map(name_of, unknown))}.")
    return found


def undeclared(refusal: Refusal) -> list[tuple[Run, list[str]]]:
    """The imports among the two, with the fields that they leave out and that stand in the way."""
    sides = [(refusal.a, "a"), (refusal.b, "b")][: 1 + (refusal.a != refusal.b)]
    declarable = [row for row in refusal.mismatches if row.field in FIELDS]
    gaps = [
        (run, [row.field for row in declarable if getattr(row, side) in (UNKNOWN, NOT_RECORDED)])
        for run, side in sides
    ]
    return [(run, fields) for run, fields in gaps if fields and run.origin == Run.Origin.IMPORTED]


def reruns(refusal: Refusal) -> list[tuple[Run, Run]]:
    """Whose model could be run again under whose setup. Only a setup that was executed here can be."""
    if refusal.mismatches[0].field == "results":
        return []
    both = [(refusal.a, refusal.b), (refusal.b, refusal.a)]
    return [(model, like) for model, like in both if like.origin == Run.Origin.EXECUTED and model != like]


def beyond_declaring(refusal: Refusal) -> bool:
    """Whether a field is known on both sides and differs, or is one that only files can record."""
    return any(
        row.field not in FIELDS or all(value not in (UNKNOWN, NOT_RECORDED) for value in (row.a, row.b))
        for row in refusal.mismatches
        if row.field not in ("tasks", "results", "regraded_by")
    )


def _problem(row: Mismatch) -> str:
    return "unknown" if UNKNOWN in (row.a, row.b) else "differs"
