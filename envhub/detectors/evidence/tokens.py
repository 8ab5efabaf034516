"""Tests in JavaScript, Go, Rust and Java, read as tokens: comments and layout do not count."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

OTHER_CODE = re.compile(r"\.([cm]?[jt]sx?|go|rs|java|kt)$")
MAX_TEXT = 1_000_000
MAX_STATEMENT = 400  # tokens
TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))"""
    r"""|(?P<string>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`[^`]*+`)"""
    r"|\w+|[=!<>]=+|\S",
    re.S,
)
ASSERTING = re.compile(r"(debug_)?assert\w*|expect|require|verify|want\w*|expected\w*")
GO_FAILURE = re.compile(r"\b[tb]\.(Error|Fatal|Fail)")


@dataclass(frozen=True)
class Statement:
    words: tuple[str, ...]
    line: int


def without_comments(text: str) -> str:
    """The same lines, with comments blanked."""
    return TOKEN.sub(lambda t: "\n" * t[0].count("\n") if t["comment"] else t[0], text[:MAX_TEXT])


def assertions(text: str) -> Iterator[Statement]:
    """Assertions, expected values and, in Go, rows of test tables and the conditions for failing."""
    lines = without_comments(text).split("\n")
    tokens = [
        (f'"{token[0][1:-1]}"' if token["string"] else token[0], number)
        for number, line in enumerate(lines, 1)
        for token in TOKEN.finditer(line)
    ]
    at = 0
    while at < len(tokens):
        word, number = tokens[at]
        starts_line = at == 0 or tokens[at - 1][1] != number
        guard = word == "if" and GO_FAILURE.search("".join(lines[number - 1 : number + 1]))
        row = word == "{" and starts_line and lines[number - 1].rstrip().endswith("},")
        asserts = ASSERTING.fullmatch(word) and not re.search(
            r"\b(import|use)\b|require\(", lines[number - 1]
        )
        if guard or row or asserts:
            end = _statement_end(tokens, at, bool(guard))
            words = [word for word, _ in tokens[at:end]]
            kept = [
                w for w, after in zip(words, [*words[1:], ")"], strict=True) if w != "," or after not in ")]}"
            ]
            yield Statement(tuple(kept), number)
            at = end
        else:
            at += 1


def _statement_end(tokens: list[tuple[str, int]], start: int, guard: bool) -> int:
    depth = 0
    for at in range(start, min(len(tokens), start + MAX_STATEMENT)):
        word, number = tokens[at]
        next_line = at > start and number != tokens[at - 1][1] and word != "."
        if depth == 0 and at > start and (next_line or word in ")]}" or (word == ";" and not guard)):
            return at
        depth += (word in "([" or (word == "{" and not guard)) - (word in ")]" or (word == "}" and not guard))
    return min(len(tokens), start + MAX_STATEMENT)
