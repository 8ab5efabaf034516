import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.domain import change
from envhub.domain.change import unified_diff

texts = st.text(st.sampled_from("ab\n\n\r\f"), max_size=60)


def applied(folder, path, before, diff):
    (folder / path).write_bytes(before.encode())
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff.encode(), cwd=folder, check=True)
    return (folder / path).read_bytes().decode()


@given(texts, texts)
def test_git_applies_the_diff(tmp_path, before, after):
    diff = unified_diff("file", before, after)
    assert applied(tmp_path, "file", before, diff) == after if diff else before == after


@pytest.mark.parametrize("path", ["a b", 'a"b', "a\nb", "a\\b", "é"])
def test_any_name_survives_the_header(tmp_path, path):
    assert applied(tmp_path, path, "old\n", unified_diff(path, "old\n", "new\n")) == "new\n"


def test_a_file_that_is_costly_to_match_gets_a_longer_diff_that_is_still_right(tmp_path, monkeypatch):
    before = "".join(f"{number}\n" for number in range(1000))
    after = before.replace("\n100\n", "\nx\n").replace("\n900\n", "\ny\n")
    assert unified_diff("file", before, after).count("\n+") == 3
    monkeypatch.setattr(change, "MAX_DIFF_WORK", 10)
    diff = unified_diff("file", before, after)
    assert diff.count("\n+") == 802 and applied(tmp_path, "file", before, diff) == after
