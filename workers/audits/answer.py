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
SHARE = 0.8
LEAST_LINE, LEAST_IN_A_SENTENCE, LEAST_ALONE = 8, 12, 25


def squeezed(text: str) -> str:
    return "".join(text.split()).replace("'", '"')


def is_prose(path: str) -> bool:
    return path.endswith(PROSE) or posixpath.basename(path).isupper()


@dataclass(frozen=True)
class Part:
    """What the fix does to one file."""

    path: str
    lines: dict[str, str]  # the telling new lines: squeezed -> as written
    passages: list[str]  # each hunk as it ends up, with a little context, squeezed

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
        for parts in self._enough:
            lines = {key: line for part in parts for key, line in part.lines.items()}
            hits = [key for key in lines if key in whole or (len(key) >= LEAST_IN_A_SENTENCE and key in flat)]
            size = sum(map(len, hits))
            if size >= max(least, SHARE * sum(map(len, lines))) and 3 * len(hits) >= 2 * len(lines):
                return lines[max(hits, key=len)]
        return None

    def copied_in(self, text: str) -> bool:
        """Does code, or a patch, hold the fixed passages? The same line in other surroundings is chance."""
        views = [squeezed(text)]
        if "\n@@ " in text:
            views.append(squeezed(re.sub(r"^-.*|^\+", "", text, flags=re.M)))
        passages = ([passage for part in parts for passage in part.passages] for parts in self._enough)
        return any(
            wanted and all(passage in view for passage in wanted) for wanted in passages for view in views
        )

    def found_in(self, path: str, text: str) -> bool:
        is_note = is_prose(path) or re.search(
            r"solution|solve|answer|fix|hint|gold|\.(patch|diff|log)$", path, re.I
        )
        return self.copied_in(text) or bool(is_note and self.quoted_in(text, LEAST_ALONE))


def _part(file: patches.FilePatch, pristine: str) -> Part:
    before = pristine or "".join(line for hunk in file.hunks for line in hunk.side("-"))
    old = set(map(squeezed, before.splitlines()))
    lines = {squeezed(line): line.strip() for line in file.added if not COMMENT.match(line)}
    lines = {key: line for key, line in lines.items() if len(key) >= LEAST_LINE and key not in old}
    changing = [hunk for hunk in file.hunks if not all(map(_is_idle, hunk.only("+") + hunk.only("-")))]
    passages = [squeezed("".join(_passage(hunk))) for hunk in changing]
    telling = [text for text in passages if len(text) >= 2 * LEAST_LINE and text not in squeezed(before)]
    return Part(file.path, lines, telling)


def _is_idle(line: str) -> bool:
    return not line.strip() or bool(COMMENT.match(line))


def _passage(hunk: patches.Hunk) -> list[str]:
    lines = [line for line in hunk.lines if line.strip()]
    changed = [number for number, line in enumerate(lines) if line[0] != " "]
    return [line[1:] for line in lines[max(changed[0] - 2, 0) : changed[-1] + 3] if line[0] != "-"]
