"""Programs and their results, as a reviewer reads them."""

import os
from collections import Counter
from typing import Any

from workers.grading.probes.inside.operations import CHECKS
from workers.grading.probes.programs import Program, sources_of, subjects_of
from workers.grading.probes.running import Played

SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
BRACKETS = {"list": "[{}]", "tuple": "({})", "set": "{{{}}}", "frozenset": "frozenset({{{}}})"}


def contrast(program: Program, own: Played, right: Played) -> str:
    """Long results are shown from a little before their first difference."""
    same = len(os.path.commonprefix([own.shown, right.shown]))
    start = same - 20 if same > 50 else 0
    return f"{quoted(program)} {_does(own, start)}, while with the reference fix it {_does(right, start)}"


def quoted(program: Program) -> str:
    *earlier, last = spelt(program)
    whole = "; ".join([*earlier, last])
    return f"`{clip(whole if len(whole) <= 110 else '…; ' * bool(earlier) + last, 110)}`"


def clip(text: str, most: int) -> str:
    """Spaces stay as they are, since they may be the very difference."""
    text = text.replace("\n", "\\n")
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _does(played: Played, start: int) -> str:
    if played.raises or not played.shown:
        return "raises nothing" if played.check == "returns" else played.check
    verb = "gives" if played.seen else "prints" if played.printed else "leaves"
    return f"{verb} `{'…' * bool(start)}{clip(played.shown[start:], 70)}`"


def spelt(program: Program) -> list[str]:
    """Statements, of which the last is what the test looks at."""
    uses = Counter(source for each in program for source in sources_of(each["operands"]))
    texts: list[str] = []
    lines: list[str] = []
    for at, operation in enumerate(program):
        is_check = operation["name"] in CHECKS
        text = "" if is_check else _operation(operation["name"], operation["operands"], texts)
        if uses[at] > 1:
            name = f"x{sum(' = ' in line for line in lines) + 1}"
            lines.append(f"{name} = {text}")
            text = name
        elif not uses[at] and at < len(program) - 1:
            lines += [text] * operation.get("times", 1)
        texts.append(text)
    return [*lines, ", ".join(_value(each, texts) for each in subjects_of(program))]


def _operation(name: str, operands: list[Any], texts: list[str]) -> str:
    parts = [_value(each, texts) for each in operands]
    if name == "call":
        keywords = [""] * (len(parts) - 1 - len(operands[1])) + [f"{each}=" for each in operands[1][1:]]
        return f"{parts[0]}({', '.join(map(str.__add__, keywords, parts[2:]))})"
    if name.endswith(("attr", "item")):
        place = f"{parts[0]}.{operands[1]}" if name.endswith("attr") else f"{parts[0]}[{parts[1]}]"
        return " = ".join([place, *parts[2:]])
    if name == "within":
        return parts[0] if operands[1] == "." else f"{parts[0]} / {parts[1]}"
    if name == "folder":
        return f"<folder holding {clip(parts[0], 60)}>"
    if name in SIGNS:
        return f"({parts[0]} {SIGNS[name]} {parts[1]})"
    return {"value": "{}", "await": "(await {})"}.get(name, name + "({})").format(", ".join(parts))


def _value(value: Any, texts: list[str]) -> str:
    if not isinstance(value, list):
        return repr(value)
    tag, *parts = value
    if tag == "result":
        return texts[parts[0]] + "".join(f"[{at}]" for at in parts[1:])
    if tag == "dict":
        return "{" + ", ".join(f"{_value(key, texts)}: {_value(item, texts)}" for _, key, item in parts) + "}"
    if tag in BRACKETS:
        comma = "," * (tag == "tuple" and len(parts) == 1)
        return BRACKETS[tag].format(", ".join(_value(each, texts) for each in parts) + comma)
    if tag == "file":
        return f"<{parts[1]} holding {parts[2]!r}>"
    return parts[1] or parts[0] if tag in ("import", "pickle") else f"{tag}({parts[0]!r})"
