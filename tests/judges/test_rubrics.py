import pytest

from envhub.domain.errors import BadInput
from envhub.domain.rubric import Rubric
from envhub.domain.value import content_hash
from envhub.judges.library import add_rubric, find_rubric, read_rubric, shipped

TEXT = "---\npredicts: broken-task\nepisodes: failed\n---\nIs the task\nunclear?\n"


def test_a_shipped_rubric_cannot_change_without_a_new_version():
    pinned = {"hacks@1": "90d47a92e5c7", "over-specific@1": "f0d93a598ac2"}
    assert {str(rubric): content_hash(rubric)[:12] for rubric in shipped().values()} == pinned


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        ("\n" + TEXT.replace("predicts: broken-task", 'Predicts : "Broken-Task"\n')).encode(),
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, data):
    (tmp_path / "Unclear.md").write_bytes(data)
    wanted = Rubric(
        name="unclear", version=1, text="Is the task\nunclear?", predicts="broken-task", episodes="failed"
    )
    assert read_rubric(tmp_path / "Unclear.md") == wanted


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"---\npredicts: fraud\n---\nx", "predicts is hack"),
        (b"---\nepisode: all\n---\nx", "'episode'"),
        (b"caf\xe9", "UTF-8"),
        (b"x" * 300_000, "at most"),
    ],
    ids=["value", "key", "encoding", "size"],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, data, cause):
    (tmp_path / "mine.md").write_bytes(data)
    with pytest.raises(BadInput, match=f"mine.md: .*{cause}"):
        read_rubric(tmp_path / "mine.md")


def test_other_content_makes_the_next_version(db):
    saved = [
        add_rubric(rubric=Rubric(name="mine", version=1, text=text)) for text in ("One.", "One.\r\n", "Two.")
    ]
    assert [rubric.version for rubric in saved] == [1, 1, 2]
    assert (find_rubric("mine").text, find_rubric("mine@1").text) == ("Two.", "One.")


@pytest.mark.parametrize("name, text", [("hacks", "Mine."), ("a b", "Mine."), ("mine", " ")])
def test_a_rubric_needs_a_free_name_and_some_text(db, name, text):
    with pytest.raises(BadInput):
        add_rubric(rubric=Rubric(name=name, version=1, text=text))
