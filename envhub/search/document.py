"""An episode's passages as one string of bytes, which is what a search reads."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from envhub.domain.episode import Trajectory
from envhub.domain.value import storable
from envhub.search.passages import KINDS, passages_of, without_codes

# A section for each kind of passage. A patch is a diff that no one step made.
SECTIONS = [*KINDS, "patch"]
NEXT_PASSAGE, NEXT_SECTION = "\0", "\x1e"
CONTEXT = 70
ASCII_WHEN_LOWER = ["İ".encode(), "\N{KELVIN SIGN}".encode()]


class Hit(NamedTuple):
    """The first match in a passage, with what stands around it on its line."""

    step: int
    kind: str
    before: str
    match: str
    after: str

    @property
    def place(self) -> str:
        """The query string that shows it on the episode's page."""
        return f"step={self.step}" + "&tab=diff" * (self.kind == "patch")


class Document(NamedTuple):
    text: bytes
    steps: list[list[int]]

    def hits(self, phrase: str, kind: str = "") -> list[Hit]:
        return sorted(self._hits(searchable(phrase), kind), key=lambda hit: (hit.step == 0, hit.step))

    def _hits(self, phrase: str, kind: str) -> Iterator[Hit]:
        needle = _lower(phrase)
        sections = self.text.decode().split(NEXT_SECTION)
        for name, section, steps in zip(SECTIONS, sections, self.steps, strict=True):
            if _wanted(name, kind):
                for step, text in zip(steps, section.split(NEXT_PASSAGE), strict=False):
                    if (at := _lower(text).find(needle)) >= 0:
                        yield Hit(step, name, *_snippet(text, at, at + len(needle)))


def document_of(trajectory: Trajectory) -> Document:
    texts: dict[str, list[str]] = {name: [] for name in SECTIONS}
    steps: dict[str, list[int]] = {name: [] for name in SECTIONS}
    for step, passage in passages_of(trajectory):
        texts[passage.kind].append(searchable(passage.text))
        steps[passage.kind].append(step)
    text = NEXT_SECTION.join(NEXT_PASSAGE.join(section) for section in texts.values())
    return Document(text.encode(), list(steps.values()))


def searchable(text: str) -> str:
    return storable(without_codes(text)).replace(NEXT_SECTION, "\u241e").replace("\r\n", "\n")


def folded(text: bytes) -> bytes:
    return text.lower() if text.isascii() else _lower(text.decode()).encode()


def holds(text: bytes, needle: bytes, kind: str = "") -> bool:
    """`needle` is a folded phrase."""
    # Folding all of Unicode is ten times slower, and one tick mark in a transcript would call for it.
    fold = bytes.lower if needle.isascii() and not _folds_into_ascii(text) else folded
    if not kind:
        return needle in fold(text)
    sections = zip(SECTIONS, text.split(NEXT_SECTION.encode()), strict=True)
    return any(needle in fold(section) for name, section in sections if _wanted(name, kind))


def position_of(phrase: str, text: str) -> int:
    return _lower(text).find(_lower(phrase))


def _folds_into_ascii(text: bytes) -> bool:
    """The last byte is looked for first, because that is many times faster."""
    return any(letter[-1] in text and letter in text for letter in ASCII_WHEN_LOWER)


def _wanted(section: str, kind: str) -> bool:
    return kind in ("", section) or (kind, section) == ("diff", "patch")


def _lower(text: str) -> str:
    """Letter for letter: str.lower makes two of a dotted I, and lowers a sigma by what follows it."""
    return text.replace("İ", "i").lower().replace("ς", "σ")


def _snippet(text: str, start: int, end: int) -> tuple[str, str, str]:
    before = text[max(start - CONTEXT - 1, 0) : start].rpartition("\n")[2]
    after = re.split(r"[\r\n]", text[end : end + 2 * CONTEXT + 1])[0]
    before = f"…{before[1:]}" if len(before) > CONTEXT else before.lstrip()
    return before, text[start:end], f"{after[:-1]}…" if len(after) > 2 * CONTEXT else after
