"""unittest and Django at verbosity 2: "test_x (module.Class) ... ok"."""

import re
from collections.abc import Iterator

from envhub.formats.logs.base import ERROR, FAILED, PASSED, SKIPPED, XFAIL, Parser, Results

TEST_ID = re.compile(r"(\w+) \(([\w.<>]+)\)")
HEADING = re.compile(rf"(FAIL|ERROR): ({TEST_ID.pattern})")
WORDS = {
    "ok": PASSED,
    "OK": PASSED,
    "FAIL": FAILED,
    "ERROR": ERROR,
    "expected failure": XFAIL,
    "unexpected success": FAILED,
}
DOTS = " ... "


def read(lines: list[str]) -> Results:
    """A test with a docstring takes two lines, and is reported under its id and under that text."""
    waiting: list[str] = []  # the names of a test whose own output came between the dots and its status
    previous = ""
    for line in map(str.strip, lines):
        if heading := HEADING.match(line):
            waiting = []
            yield heading[2], WORDS[heading[1]]
        elif DOTS in f"{line} ":
            names, rest = _split(line, previous)
            status = _status(rest)
            if status or not waiting or TEST_ID.fullmatch(names[-1]):
                waiting = [] if status else names
            if status:
                yield from ((name, status) for name in names)
        elif waiting and (status := _status(line)) and line != "OK":
            yield from ((name, status) for name in waiting)
            waiting = []
        previous = line


def _split(line: str, previous: str) -> tuple[list[str], str]:
    """The names of the test that a line reports, the most exact last, and what follows its dots."""
    skip = line.find(f"{DOTS}skipped ")
    text, _, rest = (line[:skip], "", "skipped") if skip >= 0 else f"{line} ".rpartition(DOTS)
    # Before Python 3.11 a failed subtest ends no line, so the next test shares it.
    last = text.rpartition("...")[2].strip()
    if TEST_ID.fullmatch(last):
        return [text, last], rest.strip()
    above = previous.rpartition("...")[2].strip()
    return [text, above] if TEST_ID.fullmatch(above) else [text], rest.strip()


def _status(text: str) -> str | None:
    return SKIPPED if text == "skipped" or text.startswith(("skipped '", 'skipped "')) else WORDS.get(text)


def aliases(test: str) -> Iterator[str]:
    """Python 3.11 prints "test_x (module.Class.test_x)" where earlier ones print "test_x (module.Class)"."""
    if found := TEST_ID.fullmatch(test):
        name, owner = found[1], found[2].removesuffix(f".{found[1]}")
        yield from (f"{name} ({owner})", f"{name} ({owner}.{name})", f"{owner}.{name}")


UNITTEST = Parser("unittest", read, aliases)
# SWE-bench's own reading: an id that another Python spelled differently is a missing test.
EXACT = Parser("unittest", read)
