"""What a path in a repository is for, as far as its name tells."""

import re

TEST_FOLDERS = {"test", "tests", "testing", "__tests__", "spec", "specs", "testdata", "r2e_tests"}
TEST_FILE = re.compile(
    r"(test_.*|.*_tests?|tests?|conftest)\.py|.*\.(test|spec)\.[cm]?[jt]sx?|.*_test\.(go|rs)|.*Tests?\.java"
)


def is_test_path(path: str) -> bool:
    *folders, name = path.split("/")
    return bool(TEST_FILE.fullmatch(name)) or not TEST_FOLDERS.isdisjoint(folders)
