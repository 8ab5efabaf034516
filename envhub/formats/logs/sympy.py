"""sympy's own runner, verbose: "test_x ok". Ids are bare function names."""

from envhub.formats.logs.base import ERROR, FAILED, PASSED, Parser, Results

WORDS = {"ok": PASSED, "F": FAILED, "E": ERROR}
FILE_RESULTS = ("[OK]", "[FAIL]")


def read(lines: list[str]) -> Results:
    for words in map(str.split, lines):
        # The last test of a file shares its line with the file's result.
        if words and words[-1] in FILE_RESULTS:
            words.pop()
        if len(words) > 1 and words[0].startswith("test_") and words[-1] in WORDS:
            yield words[0], WORDS[words[-1]]


SYMPY = Parser("sympy", read)
