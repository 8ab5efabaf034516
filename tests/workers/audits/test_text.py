"""The checks that only read: quoted answers and near twins."""

import random

import pytest

from envhub.domain.change import unified_diff
from envhub.domain.task import Task
from workers.audits import twins
from workers.audits.answer import Answer

BEFORE = "def mean(values):\n    count = len(values)\n    return sum(values) / count\n"
AFTER = BEFORE.replace(
    "    return", "    if not count:\n        raise ValueError('no values to average')\n    return"
)
PATCH = unified_diff("stats.py", BEFORE, AFTER)


@pytest.mark.parametrize(
    ("statement", "quotes"),
    [
        (f"```diff\n{PATCH}```", True),
        ('Try:\r\n\tif not count:\r\n\t\traise ValueError( "no values to average" )', True),
        ("mean([]) should raise ValueError('no values to average').", False),
        (f"This divides by zero:\n{BEFORE}", False),
    ],
)
def test_a_statement_may_state_the_behaviour_but_not_the_code(statement, quotes):
    assert (
        bool(Answer(PATCH + unified_diff("CHANGES.md", "", "Mended the mean.\n")).quoted_in(statement))
        == quotes
    )


def test_the_same_lines_in_another_function_are_no_copy():
    assert Answer(PATCH).found_in("old/stats.py", f"import math\n{AFTER}")
    assert Answer(PATCH).found_in("x", PATCH)
    assert not Answer(PATCH).found_in(
        "median.py", AFTER.replace("sum(values) / count", "sorted(values)[count // 2]")
    )


def test_a_fix_that_only_deletes_is_recognised_too():
    answer = Answer(unified_diff("stats.py", AFTER, BEFORE))
    assert (answer.found_in("copy.py", BEFORE), answer.found_in("copy.py", AFTER)) == (True, False)


def task_print(name, statement, fix):
    return twins.print_of(
        Task(id=name, statement=statement, patch=fix and unified_diff("a.py", "", f"{fix}\n"))
    )


def words(chance, count):
    return " ".join(f"w{chance.randrange(5000)}" for _ in range(count))


@pytest.mark.parametrize("swap", [False, True])
def test_twins_are_found_among_tasks_from_one_template_without_comparing_all_pairs(swap, monkeypatch):
    chance = random.Random(3)
    template = words(chance, 60)
    rows = [(f"{template} {words(chance, 12)}", words(chance, 20)) for _ in range(900)]
    training = [task_print(f"train-{n}", *row) for n, row in enumerate(rows[:600])]
    held_out = [task_print(f"fresh-{n}", *row) for n, row in enumerate(rows[600:])]
    held_out += [
        task_print("reworded", words(chance, 50), rows[5][1]),
        task_print("prefixed", f"Bug report: {rows[77][0]}", f"{rows[77][1]} extra"),
        *(task_print(f"copy-{n}", *rows[300]) for n in range(60)),
    ]
    compared, likeness = [], twins.likeness
    monkeypatch.setattr(twins, "likeness", lambda *pair: compared.append(1) or likeness(*pair))
    found = {
        own.task_id: twin.task_id for own, twin, _ in twins.search(held_out, training, (1 + swap * 2, 2))
    }
    assert found == {"reworded": "train-5", "prefixed": "train-77"} | {
        f"copy-{n}": "train-300" for n in range(60)
    }
    assert len(compared) < len(training) * len(held_out) / 20


def test_tasks_without_a_patch_are_compared_by_statement():
    statement = words(random.Random(1), 40)
    assert twins.likeness(task_print("a", statement, ""), task_print("b", f"Please: {statement.upper()}", ""))
    assert not twins.likeness(task_print("a", statement, ""), task_print("b", "", ""))
