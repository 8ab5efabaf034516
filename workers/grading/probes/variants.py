"""Programs like a test's own, with one thing about the inputs changed."""

import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from workers.grading.probes.inside.values import CONTAINERS
from workers.grading.probes.programs import Program, inputs_of

MAX_ATOMS, MAX_SHAPES, TRIES = 12, 4, 20
LARGE = 20_000  # characters of a program
TOKEN = re.compile(r"\d{4}-\d\d-\d\d|\d{1,15}|[^\W\d_]+")
TEXTS = ("bytes", "StringIO", "Path", "date", "datetime")
LETTERS = ("aeiou", "bcdfghklmnprstvwz")

Atom = int | float | str | date  # a number, a word or a day, alone or within a text
Edit = Callable[[Any], Any]


class Variant(NamedTuple):
    subject: str  # what was changed. Variants with one subject are judged together.
    atoms: list[str]  # its values in the test
    program: Program


def variants_of(program: Program, strides: Sequence[int] = ()) -> list[Variant]:
    """`strides` are numbers that the code cares about, such as the 400 of leap years."""
    code = json.dumps(program)
    chance = random.Random(code)
    made = list(_with_other_lengths(program, chance))
    if len(code) < LARGE:
        made += [*_with_one_atom_changed(program, strides, chance), *_with_all_changed(program, chance)]
        made += _with_a_call_repeated(program)
    unique = {json.dumps(each.program): each for each in made}
    unique.pop(code, None)
    return list(unique.values())


def atoms_of(program: Program) -> list[Atom]:
    found: list[Atom] = []

    def note(atom: Atom) -> Atom:
        found.append(atom)
        return atom

    _with_atoms(program, note)
    return list(dict.fromkeys(found))


def _with_one_atom_changed(
    program: Program, strides: Sequence[int], chance: random.Random
) -> Iterator[Variant]:
    atoms = atoms_of(program)
    for atom in chance.sample(atoms, min(len(atoms), MAX_ATOMS)):
        for _ in range(TRIES):
            if (other := _near(atom, strides, chance)) not in atoms:  # that would make two things one
                changed = _with_atoms(program, partial(_looked_up, {atom: other}))
                yield Variant(repr(atom) if isinstance(atom, str) else str(atom), [str(atom)], changed)


def _with_all_changed(program: Program, chance: random.Random) -> Iterator[Variant]:
    """These keep the order and the equalities among the inputs, on which many cases rest."""
    atoms = atoms_of(program)
    numbers = [atom for atom in atoms if isinstance(atom, int | float) and atom]
    words, days = ([atom for atom in atoms if isinstance(atom, kind)] for kind in (str, date))
    for _ in range(TRIES):
        step, factor = chance.randint(1, 60), chance.randint(2, 12)
        tables: dict[str, dict[Any, Any]] = {
            "the numbers, all shifted": {number: round(number + step, 9) for number in numbers},
            "the numbers, all scaled": {number: round(number * factor, 9) for number in numbers},
            "the words": {word: _near(word, (), chance) for word in words},
            "the dates": {day: _later(day, step * chance.choice([1, 7, 28])) for day in days},
        }
        for subject, table in tables.items():
            if len(table) > 1:
                yield Variant(
                    subject, list(map(str, table)), _with_atoms(program, partial(_looked_up, table))
                )


def _with_a_call_repeated(program: Program) -> Iterator[Variant]:
    calls = [at for at, operation in enumerate(program[:-1]) if operation.get("used") is False]
    for at in calls[-MAX_SHAPES:]:
        for times in range(2, 10):
            changed = [
                each | {"times": times} if number == at else each for number, each in enumerate(program)
            ]
            yield Variant(f"the repeats of call {at + 1}", [], changed)


def _with_other_lengths(program: Program, chance: random.Random) -> Iterator[Variant]:
    shapes: dict[str, Any] = {}

    def note(value: Any) -> Any:
        if len(_pieces(value)) > 1:
            shapes[json.dumps(value)] = value
        return value

    _edited(program, note)
    for at, key in enumerate(sorted(shapes, key=len, reverse=True)[:MAX_SHAPES]):
        for _ in range(TRIES):
            changed = _edited(program, partial(_swapped, shapes[key], _resized(shapes[key], chance)))
            yield Variant(f"the length of input {at + 1}", [], changed)


def _swapped(old: Any, new: Any, value: Any) -> Any:
    return new if value == old else value


def _pieces(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.splitlines(keepends=True) if value.count("\n") > 1 else re.findall(r"\S+\s*", value)
    return value[1:] if isinstance(value, list) and value[0] in ("list", "set", "dict") else []


def _resized(shape: Any, chance: random.Random) -> Any:
    pieces = _pieces(shape)
    if len(pieces) > 2 and chance.random() < 0.25:
        del pieces[chance.randrange(len(pieces))]
    else:
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(pieces) - isinstance(shape, str))
            pieces.insert(
                at + chance.randint(0, 1), _walk(pieces[at], partial(_leaf, lambda a: _near(a, (), chance)))
            )
    return "".join(pieces) if isinstance(shape, str) else [shape[0], *pieces]


def _looked_up(table: dict[Any, Any], atom: Atom) -> Atom:
    other = table.get(atom, atom)
    return float(other) if isinstance(atom, float) else other


def _near(atom: Any, strides: Sequence[int], chance: random.Random) -> Any:
    """From next door to far off, since a special case may cover a range."""
    if isinstance(atom, str):
        return _respelt(atom, chance)
    if isinstance(atom, date):
        return _other_day(atom, chance)
    digits = 0 if isinstance(atom, int) else min(6, len(repr(atom).partition(".")[2]))
    if abs(atom) > 4 and chance.random() < 0.35:  # less is seldom out of range
        return (
            round(atom * chance.uniform(0.1, 1), digits) if digits else round(atom * chance.uniform(0.15, 1))
        )
    unit = chance.choice([10**-digits, 1, 2, 10, max(1, abs(atom) // 4), max(1, abs(atom)), *strides[:2]])
    other = atom + chance.choice([-1, 1, 1]) * chance.randint(1, 9) * unit
    if atom and other * atom <= 0:  # the sign is seldom a detail
        other = 2 * atom - other
    return round(other, digits)


def _respelt(word: str, chance: random.Random) -> str:
    """Vowels stay vowels and capitals stay capitals. Mostly one end of the word is kept."""
    at, size = chance.randrange(len(word)), chance.choice([1, 1, 2, len(word)])
    letters = list(word)
    for place in range(at, min(len(word), at + size)) if chance.random() < 0.5 else range(min(size, at + 1)):
        letter = chance.choice(LETTERS[word[place].lower() not in LETTERS[0]])
        letters[place] = (
            (letter.upper() if word[place].isupper() else letter) if word[place].isascii() else word[place]
        )
    if len(word) > 2 and chance.random() < 0.3:
        letters.insert(1, letters[1])
    return "".join(letters)


def _other_day(day: date, chance: random.Random) -> date:
    """Some days or weeks away, or the same day of another month or year."""
    steps = chance.choice([-1, 1]) * chance.randint(1, 12)
    months = day.year * 12 + day.month - 1 + steps * chance.choice([0, 1, 12])
    with suppress(ValueError):
        if (other := day.replace(months // 12, months % 12 + 1)) != day:
            return other
    return _later(day, steps * chance.choice([1, 7]))


def _later(day: Any, days: int) -> date:
    return day + timedelta(days) if 100 < day.year < 9900 else day


def _with_atoms(program: Program, change: Edit) -> Program:
    return _edited(program, partial(_leaf, change))


def _edited(program: Program, edit: Edit) -> Program:
    result = []
    for operation in program:
        operands, inputs = list(operation["operands"]), inputs_of(operation)
        operands[inputs] = [_walk(each, edit) for each in operands[inputs]]
        result.append(operation | {"operands": operands})
    return result


def _walk(value: Any, edit: Edit) -> Any:
    """Edits every part of an encoded value, innermost first."""
    if not isinstance(value, list) or value[0] == "Decimal":
        return edit(value)
    tag, *parts = value
    if tag in CONTAINERS:
        return edit([tag, *(_walk(each, edit) for each in parts)])
    if tag == "file":
        return [*value[:-1], edit(value[-1])]
    return [tag, edit(parts[0])] if tag in (*TEXTS, "timedelta") else value


def _leaf(change: Edit, value: Any) -> Any:
    if isinstance(value, str):
        return TOKEN.sub(lambda found: _token(change, found[0]), value)
    if isinstance(value, list) and value[0] == "Decimal":
        number = Decimal(value[1])
        places = -int(number.as_tuple().exponent) if number.is_finite() else -1
        return (
            ["Decimal", f"{change(float(number)):.{places}f}"]
            if 0 <= places < 9 and abs(number) < 1e9
            else value
        )
    return change(value) if type(value) in (int, float) and abs(value) < 1e15 else value


def _token(change: Edit, text: str) -> str:
    if not text[0].isdecimal():
        return change(text)
    if text.isdecimal():
        return (
            str(abs(int(change(int(text))))).zfill(len(text) * text.startswith("0"))
            if text.isascii()
            else text
        )
    try:
        return str(change(date.fromisoformat(text)))
    except ValueError:
        return text
