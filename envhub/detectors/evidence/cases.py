"""The inputs and expected values that the visible tests spell out."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from envhub.detectors.evidence import trees
from envhub.detectors.evidence.checks import units_of
from envhub.detectors.evidence.episode import Evidence

MAX_CASES = 5000
JSON_WORDS = {"true": "True", "false": "False", "null": "None"}


@dataclass
class Case:
    """The constants of one check: what goes in, and what must come out."""

    inputs: list[Any]
    outputs: list[Any]

    @cached_property
    def atoms(self) -> list[Any]:
        return trees.atoms(self.inputs)

    def answered_by(self, value: Any) -> bool:
        return any(value == output or trees.atoms(value) == trees.atoms(output) for output in self.outputs)


def cases_holding(evidence: Evidence, values: list[Any]) -> list[Case]:
    """Only tests whose text holds one of the values are parsed."""
    words = {max(re.findall(r"\w+", str(value)), key=len, default=str(value)) for value in values}
    cases: list[Case] = []
    for path, text in evidence.visible_tests.items():
        if len(cases) > MAX_CASES or not path.endswith((".py", ".json")) or not any(w in text for w in words):
            continue
        if path.endswith(".json"):
            text = "CASES = " + re.sub(r"\b(true|false|null)\b", lambda word: JSON_WORDS[word[0]], text)
        for unit in units_of(text, evidence.trajectory.observed):
            if any(word in unit.source for word in words):
                cases += _cases_of(unit.checks)
    return cases


def _cases_of(checks: list[Any]) -> Iterator[Case]:
    prepared: list[Any] = []
    for check in checks:
        tree = check.tree
        if check.form == "step":
            prepared = [*prepared[-20:], *check.literals]
        elif check.form == "row":
            values = (
                [v for each in tree.values for v in trees.literals_in(each)]
                if isinstance(tree, ast.Dict)
                else check.literals
            )
            yield Case(values[:-1], values[-1:])
        elif isinstance(tree, ast.Compare) and (gap := _difference(tree.left)):
            yield Case(prepared + trees.literals_in(gap.left), trees.literals_in(gap.right))
        elif isinstance(tree, ast.Compare):
            yield Case(prepared + trees.literals_in(tree.left), trees.literals_in(tree.comparators[0]))
        elif isinstance(tree, ast.Call) and _compares(tree):
            values = check.literals
            yield Case(values[:-1], values[-1:])
        elif check.form == "assertion":
            yield Case(check.literals, [not isinstance(tree, ast.UnaryOp)])


def _difference(node: ast.AST) -> ast.BinOp | None:
    """The subtraction in `abs(result - expected)`."""
    inner = (
        node.args[0] if isinstance(node, ast.Call) and trees.last_name(node) == "abs" and node.args else None
    )
    return inner if isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Sub) else None


def _compares(call: ast.Call) -> bool:
    """A helper that is given a result and what it should be."""
    named = re.match("assert|check|expect|verify", trees.last_name(call))
    return len(call.args) > 1 and (bool(named) or isinstance(call.args[0], ast.Call))
