"""One file that is being imported: what kind it is, and its JSON with the secrets dropped."""

import codecs
import io
import json
import os
import re
import stat
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import msgspec

from envhub.domain.errors import BadInput
from envhub.domain.value import storable
from envhub.formats.rows import GAP, read_rows
from envhub.formats.trajectories.found import Found, Original
from envhub.formats.trajectories.secrets import Secrets, drop_secrets, find_secrets
from envhub.formats.trajectories.values import Row, obj, without_surrogates

if TYPE_CHECKING:
    from envhub.formats.trajectories.reading import Reading

MAX_DOCUMENT = 512 << 20  # one JSON document, or one line
MAX_LOG = 4 << 20
MAX_BAD_LINES = 1000
JSON_START = re.compile(rb'\{|\[\s*([{\[\]"]|$)')
CUT_SHORT = re.compile(r"[\w.\\+-]{0,6}\s*")  # all that is left of a word, a number or an escape
LFS_POINTER = b"version https://git-lfs"
SUFFIXES = re.compile(r"(\.(jsonl?|ndjson|traj|trajectory|eval|csv|tsv|txt|parquet|gz|report|pred))+$", re.I)
GENERIC_NAMES = {
    "results",
    "result",
    "output",
    "traces",
    "report",
    "preds",
    "predictions",
    "all_preds",
    "episodes",
}
# What goes wrong when a file has a format's keys with other things under them.
SHAPE_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Parsed(NamedTuple):
    value: Any
    data: bytes
    secrets: Secrets


def parse(data: bytes, known: Secrets | None = None) -> Parsed:
    """`known` are the secrets of files that belong with this one."""
    value = _loads(data := _as_utf8(data))
    if secrets := find_secrets(value) | (known or set()):
        value = _loads(data := drop_secrets(data, secrets))
    return Parsed(value, data, secrets)


def read_bytes(path: Path | str) -> bytes:
    """For a file that a format looks for by name. A link is not followed: it could lead anywhere."""
    if (size := _plain_size(path)) is None:
        raise BadInput("it is not a plain file")
    if size > MAX_DOCUMENT:
        raise _too_large()
    with open(path, "rb", buffering=0) as file:
        return file.read()


def read_log(path: Path | str) -> str:
    """A long log keeps its two ends. One that is not there is empty."""
    if not (size := _plain_size(path)):
        return ""
    with open(path, "rb") as file:
        data = file.read(size if size <= MAX_LOG else MAX_LOG // 2)
        if size > MAX_LOG:
            file.seek(size - MAX_LOG // 2)
            data += "\n…\n".encode() + file.read()
    return data.decode(errors="replace")


def _plain_size(path: Path | str) -> int | None:
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def cause_of(error: Exception) -> str:
    if isinstance(error, BadInput):
        return str(error)
    if isinstance(error, OSError):
        return f"it cannot be read: {error.strerror or error}"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return f"a field does not hold what its format puts there ({type(error).__name__}: {str(error)[:200]})"


class File:
    """`document` is the value of a JSON file, and `first` its first row, of JSON Lines too."""

    def __init__(self, reading: "Reading", path: Path, secrets: Secrets | None = None) -> None:
        self.reading, self.path, self.secrets = reading, path, set(secrets or ())
        self.stem = storable(SUFFIXES.sub("", path.name) or path.name)
        with path.open("rb") as file:
            self.head = file.read(4096)

    @property
    def label(self) -> str:
        return self.reading.label(self.path.parent, self.stem) if self.stem in GENERIC_NAMES else self.stem

    @cached_property
    def is_json(self) -> bool:
        start = _as_utf8(self.head[: len(self.head) // 4 * 4] or self.head).lstrip()
        return bool(JSON_START.match(start)) or b'\n{"' in start[:1000]

    @cached_property
    def _first_line(self) -> Row | None:
        """Of JSON Lines only. A stray line or two may come before it."""
        if not self.is_json:
            return None
        lines = [line for _, (_, line) in zip(range(4), self._lines(), strict=False)]
        if len(lines) < 2 or lines[0].strip() in (b"{", b"[") or re.match(rb'\s*\[\s*[{"]', lines[0]):
            return None
        for line in lines:
            try:
                if line.lstrip().startswith(b"{"):
                    return obj(parse(line).value)
            except BadInput:
                continue
        return None

    @cached_property
    def _whole(self) -> Parsed:
        if not self.is_json or self._first_line is not None:
            return Parsed(None, b"", set())
        if self.path.stat().st_size > MAX_DOCUMENT:
            raise _too_large()
        return parse(self.path.read_bytes(), self.secrets)

    @property
    def document(self) -> Any:
        return self._whole.value

    @cached_property
    def first(self) -> Row:
        if self.head.startswith(b"PAR1"):
            return next(self.rows(), (0, {}, b""))[1]
        value = self._first_line or self.document
        return obj(value[0] if isinstance(value, list) and value else value)

    @cached_property
    def original(self) -> Original:
        if self.document is not None:
            return Original(self.path.name, self._whole.data)
        return Original(self.path.name, b"".join(_cleaned(line, self.secrets) for _, line in self._lines()))

    def rows(self, *, strays: bool = False) -> Iterator[tuple[int, Row, bytes]]:
        """Number, row and its bytes. A line that is no JSON object is reported, unless `strays` are usual."""
        if self.head.startswith(b"PAR1"):
            for number, row in read_rows(self.path):
                yield number, *parse(json.dumps(row, default=str).encode())[:2]
        elif isinstance(self.document, dict):
            yield 0, self.document, self._whole.data
        elif isinstance(self.document, list):
            for number, row in enumerate(self.document, 1):
                if isinstance(row, dict):
                    yield number, row, msgspec.json.encode(row)
                else:
                    self.reading.skip(self.path, f"item {number}: it is not an object")
        else:
            yield from self._line_rows(strays)

    def each(self, read: Callable[[Row, int], Found | list[Found]]) -> Iterator[Found]:
        """One bad row costs only itself. Each episode keeps its row as its original."""
        for number, row, data in self.rows():
            try:
                episodes = read(row, number)
            except (BadInput, *SHAPE_ERRORS) as error:
                self.reading.skip(self.path, f"row {number}: " * bool(number) + cause_of(error))
                continue
            original = Original(f"{self.stem}.row-{number}.jsonl" if number else self.path.name, data)
            for found in episodes if isinstance(episodes, list) else [episodes]:
                found.original = found.original or original
                yield found

    def beside(self, name: str) -> Row:
        """The settings in a file that belongs with this one; empty if there are none."""
        return self.reading.settings(self.path.parent / name, self.secrets)

    def _line_rows(self, strays: bool) -> Iterator[tuple[int, Row, bytes]]:
        bad = 0
        for number, line in self._lines():
            try:
                row, data, self.secrets = parse(line, self.secrets)
                if not isinstance(row, dict):
                    raise BadInput("it is not an object")
            except BadInput as error:
                if line.lstrip().startswith((b"#", b"//", b"```")) or (strays and not line.startswith(b"{")):
                    continue
                self.reading.skip(self.path, f"line {number}: {str(error).replace('line 1, ', '')}")
                if (bad := bad + 1) > MAX_BAD_LINES:
                    raise BadInput(
                        f"more than {MAX_BAD_LINES:,} lines are bad; the rest was not read"
                    ) from None
            else:
                yield number, row, data

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        with self._open() as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_DOCUMENT + 1), b""), 1):
                if len(line) > MAX_DOCUMENT:
                    raise _too_large()
                if (line := line.removeprefix(codecs.BOM_UTF8)).strip(b" \t\r\n\x1a\0"):
                    yield number, line

    def _open(self) -> IO[bytes]:
        old_mac = b"\r" in self.head and b"\n" not in self.head
        if json.detect_encoding(self.head).startswith("utf-8") and not old_mac:
            return self.path.open("rb")
        if self.path.stat().st_size > MAX_DOCUMENT:
            raise _too_large()
        return io.BytesIO(re.sub(rb"\r\n?", b"\n", _as_utf8(self.path.read_bytes())))


def _cleaned(line: bytes, known: Secrets) -> bytes:
    try:
        return parse(line, known).data
    except BadInput:
        return b""  # what cannot be read cannot be searched for secrets


def _as_utf8(data: bytes) -> bytes:
    encoding = json.detect_encoding(data)
    return data if encoding == "utf-8" else data.decode(encoding, "replace").encode()


def _loads(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        pass  # Python's own reader takes what its own writer makes: NaN, and half a surrogate pair.
    if data.startswith(LFS_POINTER):
        raise BadInput(lfs_cause())
    try:
        source = data.decode()
    except UnicodeDecodeError:
        source = data.decode("cp1252", "replace")
    try:
        values = list(_values(source))
        return without_surrogates(values if len(values) > 1 else values[0])
    except json.JSONDecodeError as error:
        if not source.strip():
            raise BadInput("it is empty") from None
        if error.msg.startswith("Unterminated") or CUT_SHORT.fullmatch(source, error.pos):
            raise BadInput("the JSON is truncated: it ends in the middle of a value") from None
        raise BadInput(
            f"it is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
        ) from None
    except (RecursionError, ValueError) as error:
        raise BadInput(cause_of(error)) from None


def _values(source: str) -> Iterator[Any]:
    """`jq` and `cat` leave several documents in one file."""
    decoder, at = json.JSONDecoder(strict=False), 0
    while True:
        value, end = decoder.raw_decode(source, GAP.match(source, at).end())  # type: ignore[union-attr]
        yield value
        if (at := GAP.match(source, end).end()) == len(source):  # type: ignore[union-attr]
            return


def lfs_cause() -> str:
    return "it is a Git LFS pointer, not the file itself; run `git lfs pull` to fetch it"


def _too_large() -> BadInput:
    return BadInput(f"one JSON document or line may hold at most {MAX_DOCUMENT >> 20} MB")
