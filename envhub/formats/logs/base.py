import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

PASSED, FAILED, ERROR, SKIPPED, XFAIL, MISSING = "PASSED", "FAILED", "ERROR", "SKIPPED", "XFAIL", "MISSING"
COLOUR = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B)")

Results = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Parser:
    """`read` takes lines without colour codes. `aliases` gives other ids that a task may know a test by."""

    family: str
    read: Callable[[list[str]], Results]
    aliases: Callable[[str], Iterable[str]] = lambda test: ()


def without_colour(text: str) -> str:
    return COLOUR.sub("", text)
