"""pytest's summary (-rA: status, then id) and its verbose lines (-v: id, then status)."""

import re
from collections.abc import Iterator

from envhub.formats.logs.base import ERROR, FAILED, PASSED, SKIPPED, Parser, Results

STATUS = "PASSED|FAILED|ERROR|SKIPPED|XFAIL"
SUMMARY = re.compile(rf"(?:\[gw\d+\] (?:\[ *\d+%\] )?)?({STATUS}) +(\S.*)")
VERBOSE = re.compile(rf" ({STATUS})(?= *$| +\[ *\d+(?:%|/\d+)\] *$| \()")
SUBTEST = re.compile(r"SUBFAILED[\[(].*?[\])] (\S+::\S.*)")
CAPTURED = "ERROR    "  # how pytest prints a record that a test has logged
SKIP_COUNT = re.compile(r"\[\d+\]")
MOUSE_BUTTONS = {"MouseButton.LEFT": "1", "MouseButton.RIGHT": "3"}


def read(lines: list[str]) -> Results:
    """pytest 9 reports a unittest method as PASSED even when its subtests failed, so those come last."""
    yield from _tests([line for line in lines if not line.startswith((CAPTURED, "SUBFAILED"))])
    yield from ((_before_message(found[1].rstrip()), FAILED) for found in map(SUBTEST.match, lines) if found)


def _tests(lines: list[str]) -> Results:
    for line in lines:
        if summary := SUMMARY.match(line):
            status, rest = summary[1], summary[2].rstrip()
            if not (status == SKIPPED and SKIP_COUNT.match(rest)):
                yield rest if status == PASSED else _before_message(rest), status
        elif "::" in line and (verbose := VERBOSE.search(line)):
            # With -vv, an inherited test is followed by " <- " and the file that defines it.
            yield line[: verbose.start()].split(" <- ")[0].strip(), verbose[1]


def _before_message(text: str) -> str:
    """The id in "ID - MESSAGE". Parameters can hold " - " too, but they end with a bracket."""
    head = text.partition(" - ")[0]
    if "[" not in head.partition("::")[2]:
        return head
    end = text.find("] - ")
    return text if end < 0 else text[: end + 1]


def aliases(test: str) -> Iterator[str]:
    """What SWE-bench's parsers make of an id: they cut it at a space, squeeze it, or shorten a path in it."""
    words = test.split()
    if not words:
        return
    yield " ".join(words)
    cut = words[0]
    yield cut
    name, bracket, rest = cut.partition("[/")
    if bracket and "]" in rest and not rest.startswith("/") and "*" not in rest:
        yield f"{name}[/{rest.rpartition(']')[0].rpartition('/')[2]}]"
    for button, number in MOUSE_BUTTONS.items():
        cut = cut.replace(button, number)
    yield cut


def read_r2e(lines: list[str]) -> Results:
    """R2E-Gym reads the summary only, and drops the file: file.py::Class::test is Class.test."""
    start = next((index for index, line in enumerate(lines) if "short test summary info" in line), len(lines))
    for line in lines[start:]:
        status, _, rest = line.partition(" ")
        if status in (PASSED, FAILED, ERROR):
            yield ".".join(rest.partition(" - ")[0].rstrip().split("::")[1:]), status


PYTEST = Parser("pytest", read, aliases)
R2E = Parser("pytest", read_r2e)
