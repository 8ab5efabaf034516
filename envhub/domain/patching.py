"""Applies a patch to bytes, without any program that an agent could have replaced."""

import base64
import zlib
from collections.abc import Iterator

from envhub.domain.change import split_lines
from envhub.domain.patches import FilePatch, Hunk, PatchError

MAX_FUZZ = 3
MAX_BINARY_BYTES = 200_000_000


def patched(file: FilePatch, before: bytes | None) -> bytes | None:
    """The file after the patch, or None if it is deleted.

    As lenient as the usual harnesses: a hunk may have moved, or differ in its outer context or in spacing.
    """
    if before is None and file.old_path is not None and any(hunk.side("-") for hunk in file.hunks):
        raise PatchError(f"{file.old_path}: there is no such file to patch")
    if file.new_path is None:
        return None
    before = b"" if before is None or file.old_path is None else before
    if file.binary:
        return _binary(file, before)
    lines = split_lines(before.decode(errors="surrogateescape"))
    done: list[str] = []
    at = shift = 0
    for number, hunk in enumerate(file.hunks, 1):
        found = _place(hunk, lines, at, shift)
        if found is None:
            raise PatchError(f"{file.path}: hunk {number}, at line {hunk.old_start}, does not fit")
        start, body, shift = found
        done += lines[at:start]
        at = start
        for line in body:
            done += [lines[at]] if line[0] == " " else [line[1:]] * (line[0] == "+")
            at += line[0] != "+"
    *whole, last = [*done, *lines[at:]] or [""]
    text = "".join(line if line.endswith("\n") else f"{line}\n" for line in whole) + last
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise PatchError(f"{file.path}: the patch is not valid Unicode") from None


def _place(hunk: Hunk, lines: list[str], first: int, shift: int) -> tuple[int, list[str], int] | None:
    """Where the hunk fits nearest to its stated place, its lines that fit, and how far it has moved."""
    stated = hunk.old_start - bool(hunk.side("-"))
    for skipped, body in _with_less_context(hunk):
        old, guess = [line[1:] for line in body if line[0] != "+"], stated + skipped + shift
        if not old:
            return (min(max(guess, first), len(lines)), body, shift) if body == hunk.lines else None
        if guess >= first and lines[guess : guess + len(old)] == old:
            return guess, body, shift
        for have, want in ((lines, old), (list(map(str.rstrip, lines)), list(map(str.rstrip, old)))):
            fits = [
                n for n in range(first, len(have)) if have[n] == want[0] and have[n : n + len(want)] == want
            ]
            if fits:
                start = min(fits, key=lambda n: abs(n - guess))
                return start, body, start - stated - skipped
    return None


def _with_less_context(hunk: Hunk) -> Iterator[tuple[int, list[str]]]:
    changed = [n for n, line in enumerate(hunk.lines) if line[0] != " "] or [0]
    for fuzz in range(MAX_FUZZ + 1):
        start = min(fuzz, changed[0])
        yield start, hunk.lines[start : max(len(hunk.lines) - fuzz, changed[-1] + 1)]


def _binary(file: FilePatch, before: bytes) -> bytes:
    if not file.blocks:
        raise PatchError(f"{file.path}: the patch says that a binary file differs, but not how")
    header, *rows = file.blocks[0].split("\n")
    try:
        packed = b"".join(base64.b85decode(row[1:])[: _row_length(row[0])] for row in rows if row)
        inflater = zlib.decompressobj()
        data = inflater.decompress(packed, MAX_BINARY_BYTES)
        if not inflater.eof:
            raise ValueError
        return data if header.startswith("literal") else _from_delta(data, before)
    except (ValueError, zlib.error, StopIteration):
        raise PatchError(f"{file.path}: the binary patch is damaged, too large or for another file") from None


def _row_length(letter: str) -> int:
    return ord(letter) - (ord("A") - 1 if letter.isupper() else ord("a") - 27)


def _from_delta(delta: bytes, before: bytes) -> bytes:
    """Git's delta: two sizes, then orders to copy from the old file or to insert."""
    stream, after = iter(delta), bytearray()
    old_size, new_size = _size(stream), _size(stream)
    if old_size != len(before) or new_size > MAX_BINARY_BYTES:
        raise ValueError
    for order in stream:
        if order & 0x80:
            fields = bytes([next(stream) if order >> bit & 1 else 0 for bit in range(7)])
            start, length = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
            after += before[start : start + (length or 0x10000)]
        else:
            after += bytes([next(stream) for _ in range(order)])
        if len(after) > new_size:
            raise ValueError
    return bytes(after)


def _size(stream: Iterator[int]) -> int:
    size = 0
    for shift in range(0, 64, 7):
        byte = next(stream)
        size |= (byte & 0x7F) << shift
        if byte < 0x80:
            return size
    raise ValueError
