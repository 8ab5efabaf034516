"""Source code, highlighted a line at a time."""

from collections.abc import Collection
from functools import cache, lru_cache
from typing import Any

from envhub.replay.markup.plain import SHOWN, clipped, escaped

Line = list[tuple[str, str]]  # (class, text)

# Some lexers take quadratic time on what an agent could write, so only ordinary text is highlighted.
LONGEST_LINE = 600
CLASSES = {
    "Comment": "t-comment",
    "Literal.String": "t-string",
    "Literal.Number": "t-number",
    "Keyword": "t-keyword",
    "Operator.Word": "t-keyword",
    "Name.Function": "t-name",
    "Name.Class": "t-name",
    "Name.Tag": "t-name",
    "Name.Decorator": "t-name",
    "Name.Builtin": "t-number",
}


def code_html(text: str, language: str = "", whole: str = "") -> str:
    text, link = clipped(text, whole)
    lines = "\n".join(map(line_html, lines_of(text.rstrip("\n"), language)))
    return f'<pre class="code">\n{lines}</pre>{link}'


def file_html(text: str, path: str, whole: str = "", changed: Collection[int] = ()) -> str:
    """With line numbers; `changed` lines are marked."""
    text, link = clipped(text, whole)
    rows = [
        f'<div class="line{" add" * (number in changed)}"><i data-n="{number}"></i>'
        f"<code>{line_html(line)}</code></div>"
        for number, line in enumerate(lines_of(text.removesuffix("\n"), path), 1)
    ]
    return f'<div class="lines">{"".join(rows)}</div>{link}'


def lines_of(text: str, language: str) -> list[Line]:
    """One for each line of the text. `language` is a file's name or a language's."""
    text = text.replace("\r\n", "\n").removesuffix("\r")
    plain = text.split("\n")
    ordinary = len(text) <= SHOWN and max(map(len, plain)) <= LONGEST_LINE
    if not ordinary or (lexer := _lexer(language.rpartition("/")[2][-100:])) is None:
        return [[("", line)] for line in plain]
    lines: list[Line] = [[]]
    for _, token, value in lexer.get_tokens_unprocessed(f"{text}\n"):
        first, *rest = value.split("\n")
        name, line = _class_of(token), lines[-1]
        if line and line[-1][0] == name:
            first = line.pop()[1] + first
        line.append((name, first))
        lines.extend([(name, part)] for part in rest)
    faithful = ["".join(part for _, part in line) for line in lines[:-1]] == plain
    return lines[:-1] if faithful else [[("", line)] for line in plain]


def line_html(line: Line) -> str:
    return "".join(
        f'<span class="{name}">{escaped(text)}</span>' if name and text else escaped(text)
        for name, text in line
    )


@lru_cache(maxsize=512)
def _lexer(language: str) -> Any:
    from pygments.lexers import find_lexer_class

    if not language:
        return None
    _, dot, suffix = language.rpartition(".")
    names = _lexer_names()
    name = names.get(language.lower()) or names.get(f"*{dot}{suffix}".lower())
    found = name and find_lexer_class(name)
    return found() if found else None


@cache
def _lexer_names() -> dict[str, str]:
    """Pygments' own look-up by file name tries every pattern and scans every installed package."""
    from pygments.lexers import get_all_lexers

    names = {"*.h": "C", "*.sql": "SQL", "*.html": "HTML", "*.xml": "XML", "*.txt": "Text only"}
    for name, aliases, patterns, _ in get_all_lexers(plugins=False):
        for key in (*aliases, *patterns):
            names.setdefault(key.lower(), name)
    return names


@cache
def _class_of(token: Any) -> str:
    name = str(token).removeprefix("Token.")
    return next((css for prefix, css in CLASSES.items() if name.startswith(prefix)), "")
