"""Rows from JSON, JSON Lines, CSV and Parquet, as people and their tools save them. All are streamed."""

import codecs
import csv
import json
import re
from collections.abc import Callable, Collection, Generator, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

from envhub.domain.errors import BadInput

Row = dict[str, Any]
Rows = Generator[tuple[int, Row], None, None]
Namer = Callable[[str], str]

MAX_ROW = 64 << 20  # characters
MAX_PARTS = 2_000_000  # lists and objects in a row, each of which takes far more memory than its text
MAX_COLUMNS = 10_000
CHUNK = 1 << 20
HEADER_WITHIN = 50  # lines
SEPARATORS = ",;\t|"
BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
# Between rows: commas, comment lines, Markdown fences, and the byte order marks of files joined end to end.
GAP = re.compile(r"(?:[\s,\ufeff\x1a]+|(?:#|//)[^\r\n]*+(?=[\r\n])|```\w*+)*+")
JSON_START = re.compile(GAP.pattern + r"""(\{\s*["}']|\[\s*([{\[\]"]|$))""")

csv.field_size_limit(MAX_ROW)


def read_rows(path: Path, wanted: Collection[str] = ()) -> Rows:
    """Each row with the line that it starts on (in Parquet, its number).

    Column names are matched whatever their case and spacing: those in `wanted` come back spelled as there,
    the others in lower_snake_case. A table's header is the first line with the most of `wanted`.
    """
    name = _namer(wanted)
    if is_parquet(path):
        yield from _parquet_rows(path, name)
        return
    try:
        with path.open(encoding=encoding_of(path), newline="") as file:
            head = file.read(CHUNK)
            file.seek(0)
            if JSON_START.match(head):
                yield from _json_rows(path.name, file, name, wanted)
            elif head.strip():
                yield from _table_rows(path.name, file, head, name, wanted)
    except UnicodeError as error:
        raise BadInput(f"{path.name} is not readable text ({error}). Save it as UTF-8.") from None


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(4096)
        for bom, encoding in BOMS:
            if head.startswith(bom):
                return encoding
        if head.count(0) > len(head) // 3:
            return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        if b"\0" in head:
            raise BadInput(f"{path.name} is not JSON, JSON Lines, CSV or Parquet: it holds binary data.")
        file.seek(0)
        return _byte_encoding(path.name, file)


def _byte_encoding(label: str, file: IO[bytes]) -> str:
    """UTF-8, or what Windows calls ANSI. A file with some of each is damaged, and no guess is safe."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    line, first_bad, some_good = 1, 0, False
    while True:
        chunk = file.read(CHUNK)
        text = decoder.decode(chunk, final=not chunk)
        if not text.isascii():
            some_good = some_good or bool(re.search("[^\0-\x7f\udc80-\udcff]", text))
            if not first_bad and (bad := re.search("[\udc80-\udcff]", text)):
                first_bad = line + text.count("\n", 0, bad.start())
        if first_bad and some_good:
            raise BadInput(
                f"{label}, line {first_bad}: this is not UTF-8, unlike the rest. Save it as UTF-8."
            )
        if not chunk:
            return "cp1252" if first_bad else "utf-8-sig"
        line += text.count("\n")


def _namer(wanted: Collection[str]) -> Namer:
    def letters(name: str) -> str:
        return re.sub(r"[\W_]+", "", name).lower()

    known = {letters(name): name for name in wanted}

    @lru_cache(MAX_COLUMNS)
    def name(column: str) -> str:
        return known.get(letters(column)) or re.sub(r"[\s-]+", "_", column.strip("\ufeff \t\xa0")).lower()

    return name


def _renamed(row: Row, name: Namer) -> Row:
    """Where two keys differ only in spelling, the one that is spelled as asked for wins."""
    return {name(key): value for key, value in row.items() if name(key) == key or name(key) not in row}


# JSON


def _json_rows(label: str, file: IO[str], name: Namer, wanted: Collection[str]) -> Rows:
    for line, value, alone in _JsonStream(label, file).values():
        for row in _unwrapped(value, name, wanted) if alone and isinstance(value, dict) else [value]:
            if not isinstance(row, dict):
                raise BadInput(
                    f"{label}, line {line}: a row must be a JSON object, not {json.dumps(row)[:40]}."
                )
            yield line, _renamed(row, name)


def _unwrapped(document: Row, name: Namer, wanted: Collection[str]) -> list[Any]:
    """The rows of a file that is one object: itself, a list inside it, its values, or its columns."""

    def is_row(value: Any) -> bool:
        return isinstance(value, dict) and any(name(key) in wanted for key in value)

    values = list(document.values())
    if not is_row(document):
        lists = [value for value in values if isinstance(value, list) and value and is_row(value[0])]
        return lists[0] if len(lists) == 1 else values if values and all(map(is_row, values)) else [document]
    if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        return [{column: cells[index] for column, cells in document.items()} for index in values[0]]
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    return [document]


class _JsonStream:
    """Values one after another, on lines of their own or not, bare or in an array."""

    def __init__(self, label: str, file: IO[str]) -> None:
        self.label, self.file = label, file
        self.text, self.at, self.line = "", 0, 1
        self.decode = json.JSONDecoder().raw_decode

    def values(self) -> Iterator[tuple[int, Any, bool]]:
        """The line, the value, and whether it is all that the file holds."""
        in_array, first = False, True
        while sign := self._next_sign():
            if sign == ("]" if in_array else "["):
                in_array = not in_array
                self.at += 1
            else:
                line, value = self.line, self._value()
                yield line, value, first and not self._next_sign()
            first = False
        if in_array:
            raise BadInput(
                f"{self.label}, line {self.line}: the file ends inside its list. It was cut short."
            )

    def _next_sign(self) -> str:
        while True:
            self._move_to(GAP.match(self.text, self.at).end())  # type: ignore[union-attr]
            sign = self.text[self.at : self.at + 1]
            # A comment is only skipped once its end has been read.
            if (
                sign and sign != "#" and self.text[self.at : self.at + 2] not in ("/", "//")
            ) or not self._read_more():
                return sign

    def _value(self) -> Any:
        while True:
            try:
                value, end = self.decode(self.text, self.at)
            except json.JSONDecodeError as error:
                at_edge = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                if not (at_edge and self._read_more()):
                    raise self._not_json(error) from None
            except (RecursionError, ValueError):
                raise BadInput(
                    f"{self.label}, line {self.line}: this row is nested too deeply, or a number is too long."
                ) from None
            else:
                self._move_to(end)
                return value

    def _not_json(self, error: json.JSONDecodeError) -> BadInput:
        line = self.line + self.text.count("\n", self.at, error.pos)
        noticed = f", at line {line}" if line != self.line else ""
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return BadInput(f"{self.label}, line {self.line}: this is not valid JSON ({cause}{noticed}).")

    def _move_to(self, position: int) -> None:
        self.line += self.text.count("\n", self.at, position)
        self.at = position

    def _read_more(self) -> bool:
        held = len(self.text) - self.at
        if held >= MAX_ROW:
            raise _too_long(self.label, self.line)
        if self.text.count("[", self.at) + self.text.count("{", self.at) > MAX_PARTS:
            raise BadInput(
                f"{self.label}, line {self.line}: this row has over {MAX_PARTS:,} parts, the limit."
            )
        if more := self.file.read(max(CHUNK, min(held, MAX_ROW - held))):
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)


def _too_long(label: str, line: int) -> BadInput:
    return BadInput(f"{label}, line {line}: this row is over {MAX_ROW >> 20} MB, which is the limit.")


# CSV


def _table_rows(label: str, file: IO[str], head: str, name: Namer, wanted: Collection[str]) -> Rows:
    skipped, separator = _find_header(label, head, name, wanted)
    records = _records(label, file, separator, skipped)
    header_line, cells = next(records)
    header = [name(cell) for cell in cells]
    _check_header(f"{label}, line {header_line}", header, wanted)
    needed = max(index + 1 for index, column in enumerate(header) if column)
    for line, cells in records:
        if not any(cell.strip() for cell in cells) or _repeats(cells, header, name):
            continue
        if len(cells) < needed or any(cell.strip() for cell in cells[len(header) :]):
            raise BadInput(
                f"{label}, line {line}: this row has {len(cells)} cells and the header has {len(header)}. "
                f"A cell that holds {separator!r} or a line break needs quotes."
            )
        yield line, {column: cell for column, cell in zip(header, cells, strict=False) if column}


def _find_header(label: str, head: str, name: Namer, wanted: Collection[str]) -> tuple[int, str]:
    """How many lines stand above the header, and its separator."""
    best, found = (0, 0), None
    for index, line in enumerate(re.split(r"\r\n|\r|\n", head, maxsplit=HEADER_WITHIN)[:HEADER_WITHIN]):
        for separator in SEPARATORS:
            cells = [cell for cell in line.split(separator, MAX_COLUMNS) if cell.strip('" \t')]
            known = len({name(cell[:200]) for cell in cells} & set(wanted)) if wanted else len(cells) > 1
            rank = (known, len(cells))
            if known and (known > best[0] or (found and found[0] == index and rank > best)):
                best, found = rank, (index, separator)
    if found is None:
        names = f" such as {', '.join(list(wanted)[:3])}" if wanted else ""
        raise BadInput(
            f"{label} is not JSON or Parquet, and its first lines hold no header with columns{names}."
        )
    return found


def _check_header(place: str, header: list[str], wanted: Collection[str]) -> None:
    if len(header) > MAX_COLUMNS:
        raise BadInput(f"{place}: there are more than {MAX_COLUMNS:,} columns, which is the limit.")
    if not any(header):
        raise BadInput(f"{place}: the header names no column.")
    if twice := [column for column in wanted if header.count(column) > 1]:
        raise BadInput(f"{place}: the header has the column {twice[0]} twice.")


def _repeats(cells: list[str], header: list[str], name: Namer) -> bool:
    """Tables that were joined end to end repeat their header."""
    return all(len(cell) < 200 and name(cell) == column for cell, column in zip(cells, header, strict=False))


def _records(label: str, file: IO[str], separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    start, size = skipped + 1, 0

    def lines() -> Iterator[str]:
        nonlocal size
        while line := file.readline(MAX_ROW + 1):
            size += len(line)
            if size > MAX_ROW:
                raise _too_long(label, start)
            if line != "\x1a":
                yield line

    reader = csv.reader(
        islice(lines(), skipped, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            yield start, cells
            start, size = skipped + reader.line_num + 1, 0
    except csv.Error as error:
        raise BadInput(f"{label}, line {start}: a quote is out of place or never closed ({error}).") from None


# Parquet


def _parquet_rows(path: Path, name: Namer) -> Rows:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    number = 0
    try:
        with ParquetFile(path, buffer_size=CHUNK, pre_buffer=False) as table:
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            widest = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
            if widest > MAX_ROW:
                raise BadInput(f"{path.name} has rows of over {MAX_ROW >> 20} MB, which is the limit.")
            for batch in table.iter_batches(batch_size=64 if widest < CHUNK else 1, use_threads=False):
                for row in batch.to_pylist(maps_as_pydicts="lossy"):
                    number += 1
                    yield number, _renamed(row, name)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise BadInput(f"{path.name}, row {number + 1}: this Parquet file is damaged ({error}).") from None
