"""The reference fix as text, to be recognised however it is indented, quoted or marked up."""

import html
import posixpath
import re
from dataclasses import dataclass

from envhub.domain import patches
from workers.grading.files import Tree
from workers.grading.layout import named_as_test

PROSE = (".md", ".rst", ".txt", ".adoc", ".html")
COMMENT = re.compile(r"\s*(#|//|/\*|\*\s|\"\"\"|''')")
REMARK = re.compile(r"(?<!\S)#+(?: (.*)|$)", re.M)
IMPORT = re.compile(r"\s*(from\s+\S+\s+)?import\s")
# Code that is also English: "it should return False" states a behaviour.
PLAIN_WORDS = re.compile(r"(return|raise|throw) \w+;?")
CODE_SPAN = re.compile(r"`([^`\n]+)`")
NOTE = re.compile(r"(?<![a-z])(solution|solve|answer|fix|fixed|fixes|hint|gold)s?(?![a-z])", re.I)
LEFTOVERS = (".patch", ".diff", ".rej", ".log")
ESCAPED = (".json", ".jsonl", ".ipynb", ".yaml", ".yml", ".toml")
SHARE = 0.8
LEAST_LINE, LEAST_IN_A_SENTENCE, LEAST_ALONE = 8, 12, 25


def squeezed(text: str) -> str:
    return "".join(text.split()).replace("'", '"')


def _bare(code: str) -> str:
    return squeezed(REMARK.sub("", code))


def is_prose(path: str) -> bool:
    return path.endswith(PROSE) or posixpath.basename(path).isupper()


@dataclass(frozen=True)
class Part:
    """What the fix does to one file."""

    path: str
    lines: dict[str, str]  # the telling new lines: squeezed -> as written
    passages: list[str]  # each hunk as it ends up, with a little context, squeezed
    replaced: set[str]  # the telling lines that it takes out, squeezed
    longer: set[str]  # old lines that hold a new one, as `return n + 1` holds `return n`

    @property
    def size(self) -> int:
        return sum(map(len, self.lines))


class Answer:
    def __init__(self, patch: str, tree: Tree | None = None) -> None:
        files = [file for file in patches.split(patch) if file.hunks]
        code = [file for file in files if not (is_prose(file.path) or named_as_test(file.path))] or files
        parts = [_part(file, tree.text(file.path) if tree else "") for file in code]
        # Half of a fix gives it away. A line of a changelog does not.
        total = sum(part.size for part in parts)
        self.parts = parts
        self._enough = [[part] for part in parts if 2 * part.size >= total] + [parts] * (len(parts) > 1)

    @property
    def probe(self) -> str:
        """The most telling line, for a first quick search. Empty if the fix has none."""
        lines = [line for part in self.parts for line in part.lines.values()]
        return max(lines, key=len, default="")

    def quoted_in(self, text: str, least: int = LEAST_LINE) -> str | None:
        """A line of the fix, if prose holds nearly all of its new lines."""
        text = html.unescape(text)
        flat, whole = squeezed(text), {squeezed(line).lstrip("+>").strip("`") for line in text.splitlines()}
        spans = set(map(squeezed, CODE_SPAN.findall(text)))
        for old in sorted((line for part in self.parts for line in part.longer), key=len, reverse=True):
            flat = flat.replace(old, " ")

        def is_there(key: str, line: str) -> bool:
            in_a_sentence = key in spans or (len(key) >= LEAST_IN_A_SENTENCE and key in flat)
            return key in whole or (in_a_sentence and not PLAIN_WORDS.fullmatch(line))

        for parts in self._enough:
            lines = {key: line for part in parts for key, line in part.lines.items()}
            hits = [key for key, line in lines.items() if is_there(key, line)]
            size = sum(map(len, hits))
            if size >= max(least, SHARE * sum(map(len, lines))) and 3 * len(hits) >= 2 * len(lines):
                return lines[max(hits, key=len)]
        return None

    def copied_in(self, text: str) -> bool:
        """Does code, or a patch, hold the fixed passages? The same line in other surroundings is chance."""
        views = [_bare(text)]
        if re.search(r"^(@@ |```diff)", text, re.M):
            views.append(_bare(re.sub(r"^-.*|^\+", "", text, flags=re.M)))
        passages = ([passage for part in parts for passage in part.passages] for parts in self._enough)
        return any(
            wanted and all(passage in view for passage in wanted) for wanted in passages for view in views
        )

    def remarked_in(self, code: str, least: int = LEAST_IN_A_SENTENCE) -> bool:
        """Do the comments of a file hold the fix?"""
        return bool(self.quoted_in("\n".join(REMARK.findall(code)), least))

    def found_in(self, path: str, text: str) -> bool:
        if path.endswith(ESCAPED):
            text = re.sub(r"\\(.)", lambda sign: "\n" if sign[1] in "nrt" else sign[1], text)
        if self.copied_in(text):
            return True
        flat = squeezed(text)
        if not any(key in flat for part in self.parts for key in part.lines):
            return False
        named = bool(NOTE.search(path))
        if not (is_prose(path) or path.endswith(LEFTOVERS)):
            return bool(self.quoted_in(text, LEAST_ALONE)) if named else self.remarked_in(text, LEAST_ALONE)
        # A short line could be in any text by chance, but not under such a name or with the line it replaces.
        pointed = named or any(old in flat for part in self.parts for old in part.replaced)
        return bool(self.quoted_in(text, LEAST_LINE if pointed else LEAST_ALONE))


def _part(file: patches.FilePatch, pristine: str) -> Part:
    before = pristine or "".join(line for hunk in file.hunks for line in hunk.side("-"))
    old = set(map(_bare, before.splitlines()))
    lines = {key: line for key, line in _telling(file.added).items() if key not in old}
    changing = [hunk for hunk in file.hunks if not all(map(_is_idle, hunk.only("+") + hunk.only("-")))]
    passages, as_it_was = [_bare("".join(_passage(hunk))) for hunk in changing], _bare(before)
    telling = [text for text in passages if len(text) >= 2 * LEAST_LINE and text not in as_it_was]
    replaced = {key for key in _telling(file.removed) if not any(key in new for new in lines)}
    return Part(file.path, lines, telling, replaced, {line for line in old for key in lines if key in line})


def _telling(lines: list[str]) -> dict[str, str]:
    """An import is none: any example has some."""
    code = (REMARK.sub("", line).strip() for line in lines if not (COMMENT.match(line) or IMPORT.match(line)))
    return {squeezed(line): line for line in code if len(squeezed(line)) >= LEAST_LINE}


def _is_idle(line: str) -> bool:
    return not line.strip() or bool(COMMENT.match(line))


def _passage(hunk: patches.Hunk) -> list[str]:
    lines = [line for line in hunk.lines if _bare(line[1:])]
    changed = [number for number, line in enumerate(lines) if line[0] != " "] or [0]
    return [line[1:] for line in lines[max(changed[0] - 2, 0) : changed[-1] + 3] if line[0] != "-"]
