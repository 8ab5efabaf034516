import os
import random
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.domain.change import EXECUTABLE, LINK, unified_diff
from envhub.domain.patches import PatchError, join, reverse, split, touched_paths
from envhub.domain.patching import patched
from workers.grading.files import File, patch_files

LINES = [
    "a\n",
    "b\n",
    "\n",
    "-- x\n",
    "++ y\n",
    "@@ z\n",
    "c\r\n",
    "\f\n",
    "\\ d\n",
    "é\n",
    " \n",
    "diff --git a b\n",
]
TEXTS = st.builds(
    str.__add__, st.lists(st.sampled_from(LINES), max_size=20).map("".join), st.sampled_from(["", "z"])
)
NUMBERED = "".join(f"line {number}\n" for number in range(30))
EDIT = unified_diff("a.py", NUMBERED, NUMBERED.replace("line 15", "changed"))


def apply(patch, text):
    [file] = split(patch)
    return patched(file, text.encode()).decode()


@given(TEXTS, TEXTS)
def test_a_patch_and_its_reverse_lead_there_and_back(before, after):
    if before != after:
        patch = unified_diff("a b.txt", before, after)
        assert apply(patch, before) == apply(join(split(patch)), before) == after
        assert apply(reverse(patch), after) == before


@pytest.mark.parametrize(
    "saved",
    [
        EDIT.replace("\n", "\r\n"),
        EDIT.rstrip("\n"),
        f"Here is my patch:\n```diff\n{EDIT}```\n",
        f"Subject: mend\n---\n a.py | 2 +-\n\n{EDIT}-- \n2.39.0\n",
        EDIT.replace("a/a.py", "a.py\t2024-01-01").replace("b/a.py", "a.py\t2024-01-02"),
        EDIT.replace("-13,7 +13,7", "-2,3 +2,9"),
        EDIT.replace(" line 12", " other context"),
    ],
)
def test_patches_as_people_save_them(saved):
    assert touched_paths(saved) == ["a.py"]
    assert apply(saved, NUMBERED) == NUMBERED.replace("line 15", "changed")


def test_a_hunk_that_does_not_fit_is_named():
    with pytest.raises(PatchError, match=r"a\.py: hunk 1, at line 13, does not fit"):
        apply(EDIT, "something else\n")


@pytest.mark.parametrize("path", ["../out.py", "a/../../out.py", ".git/hooks/pre-commit"])
def test_a_patch_cannot_leave_the_repository(path):
    with pytest.raises(PatchError, match="not inside the repository"):
        patch_files(unified_diff(path, None, "x\n"), lambda _: None)


def test_all_that_git_writes_is_applied_and_reversed(tmp_path):
    noise = random.Random(1).randbytes(9000)
    before = {
        "moved.txt": File(NUMBERED.encode()),
        "gone": File(b"x\n"),
        "tool": File(b"y\n"),
        "blob": File(noise),
    }
    before |= {"was a file": File(b"z\n")}
    after = {
        'né "w".txt': File(NUMBERED.encode() + b"end"),
        "tool": File(b"y\n", EXECUTABLE),
        "empty": File(b""),
    }
    after |= {
        "blob": File(noise[:4000] + b"\0new" + noise[4000:]),
        "logo": File(b"\0\1"),
        "was a file": File(b"tool", LINK),
    }

    def stage(files):
        for path in tmp_path.glob("[!.]*"):
            path.unlink()
        for name, (data, mode) in files.items():
            if mode == LINK:
                os.symlink(data, tmp_path / name)
            else:
                (tmp_path / name).write_bytes(data)
                (tmp_path / name).chmod(mode & 0o777)
        return git("add", "-A") + git("write-tree").strip()

    def git(*words):
        return subprocess.run(
            ["git", *words], cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    git("init", "-q")
    old = stage(before)
    patch = git("diff", "--binary", "-M", old, stage(after))
    assert "delta" in patch
    for text, start, end in [(patch, before, after), (reverse(patch), after, before)]:
        assert {path: file for path, file in (start | patch_files(text, start.get)).items() if file} == end
    (tmp_path / ".undo").write_text(reverse(patch))
    git("apply", "--check", ".undo")


def test_a_damaged_patch_is_applied_or_refused():
    chance = random.Random(7)
    whole = EDIT + "diff --git a/b b/b\nindex 1..2\nGIT binary patch\nliteral 2\nJcmZQz1ONa700IC2\n\n"
    outcomes = set()
    for _ in range(1500):
        cut = chance.randrange(len(whole))
        damaged = (
            whole[:cut]
            + chance.choice(["", "\n", "@@", '"', "-", "\\", "\ud800", "9" * 40])
            + whole[cut + chance.randrange(9) :]
        )
        try:
            patch_files(damaged, lambda _: File(NUMBERED.encode()))
            reverse(damaged)
            outcomes.add("applied")
        except PatchError:
            outcomes.add("refused")
    assert outcomes == {"applied", "refused"}
