"""A Bloom filter of the byte sequences in a text: it may pass a text that lacks a phrase, never the reverse.

A sieve's length follows its text's, and positions are hashes modulo that length. So two sequences that
collide in one episode do not in the next, and no unlucky phrase gets through every sieve.
"""

from typing import Any

from django.db.models import BooleanField, F, Func

WIDTHS = (1, 2, 3, 6)
MULTIPLIER = 0x9E3779B97F4A7C15
BYTES_OF_TEXT_PER_BYTE = 8
MAX_BYTES = 1 << 20
BLOCK = 1 << 18
MAX_PROBES = 24


def sieve_of(text: bytes) -> bytes:
    import numpy as np

    size = 8 * min(len(text) // BYTES_OF_TEXT_PER_BYTE + 31, MAX_BYTES)
    bits = np.zeros(size, bool)
    for start in range(0, len(text), BLOCK):
        block = text[start : start + BLOCK + 8]
        windows = np.ndarray(len(block), "<u8", block + bytes(8), strides=(1,)).copy()
        for width in WIDTHS:
            hashes = windows & np.uint64(256**width - 1)
            hashes *= np.uint64(MULTIPLIER)
            hashes >>= np.uint64(33)
            hashes -= hashes // np.uint64(size) * np.uint64(size)  # several times faster than numpy's %
            bits[hashes.view(np.int64)] = True
    return np.packbits(bits, bitorder="little").tobytes()


def probes_of(phrase: bytes) -> list[int]:
    """Hashes whose bits are set in the sieve of any text that holds the phrase, the most telling first."""
    pieces = [phrase[at : at + width] for width in WIDTHS[::-1] for at in range(len(phrase) - width + 1)]
    widest = [piece for piece in pieces if len(piece) == len(pieces[0])]
    spread = widest[:: len(widest) // MAX_PROBES + 1]
    chosen = list(dict.fromkeys([*spread, *pieces]))[:MAX_PROBES]
    return [(int.from_bytes(piece, "little") * MULTIPLIER % 2**64) >> 33 for piece in chosen]


class MayHold(Func):
    """The test in SQL, so that sieves never leave the database."""

    output_field = BooleanField()

    def __init__(self, phrase: bytes) -> None:
        super().__init__(F("sieve"), F("sieve_bits"))
        self.probes = probes_of(phrase)

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> tuple[str, list[Any]]:
        sieve, size = (compiler.compile(column)[0] for column in self.get_source_expressions())
        return " AND ".join(f"get_bit({sieve}, {probe} %% {size}) = 1" for probe in self.probes), []

    def as_sqlite(self, compiler: Any, connection: Any, **_: Any) -> tuple[str, list[Any]]:
        # SQLite cannot read a byte as a number, but can look for it among those that have the bit set.
        sieve, size = (compiler.compile(column)[0] for column in self.get_source_expressions())
        tests = [f"instr(%s, substr({sieve}, {probe} %% {size} / 8 + 1, 1))" for probe in self.probes]
        having_bit = [bytes(byte for byte in range(256) if byte >> probe % 8 & 1) for probe in self.probes]
        return " AND ".join(tests), having_bit
