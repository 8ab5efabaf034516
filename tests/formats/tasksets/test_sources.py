import shutil
import tarfile

import pytest

from envhub.domain.errors import BadInput
from envhub.domain.task import Source
from tests.support.blobs import MemoryBlobs
from tests.support.tasksets import BUGGY, FIXED, HARBOR, ROW, commit, git, read, write_files, write_rows

REPO = {"calc.py": BUGGY, "tests/test_old.py": "pass\n"}


def stored(path, field="source", **options):
    """The files of the first task's archive; a link is given as its target."""
    blobs = MemoryBlobs()
    task = read(path, blobs, **options)[0]
    with tarfile.open(
        fileobj=blobs.open(task.source.location if field == "source" else getattr(task, field))
    ) as tar:
        return {
            item.name: item.linkname or tar.extractfile(item).read().decode()
            for item in tar
            if not item.isdir()
        }


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder)


def test_a_folder_an_archive_and_a_commit_of_the_same_files_are_one_source(tmp_path):
    write_files(tmp_path / "folder", REPO | {"__pycache__/calc.pyc": "old"})
    write_files(tmp_path / "calc-1.0", REPO)
    shutil.make_archive(tmp_path / "release", "gztar", tmp_path, "calc-1.0")
    base = commit(tmp_path / "clone", REPO)
    commit(tmp_path / "clone", {"calc.py": FIXED})
    names = ["folder", "release.tar.gz", "clone"]
    rows = [ROW | {"instance_id": name, "source": name, "base_commit": base} for name in names]
    path = write_rows(tmp_path / "tasks.jsonl", *rows)
    assert len({task.source for task in read(path)}) == 1
    assert stored(path) == REPO


def test_an_upload_gives_the_same_tasks_as_the_folder_that_it_was_made_from(tmp_path):
    base = commit(tmp_path / "wrapper/set/clone", REPO)
    commit(tmp_path / "wrapper/set/clone", {"calc.py": FIXED})
    path = write_rows(tmp_path / "wrapper/set/tasks.jsonl", ROW | {"source": "clone", "base_commit": base})
    assert read(zipped(tmp_path / "wrapper"), upload=True) == read(path)


def test_a_commit_is_taken_whole_whatever_its_attributes_say(tmp_path):
    files = REPO | {".gitattributes": "tests export-ignore\n"}
    row = ROW | {"source": "clone", "base_commit": commit(tmp_path / "clone", files)}
    assert stored(write_rows(tmp_path / "tasks.jsonl", row)) == files


def test_a_working_tree_comes_with_its_changes_and_without_what_git_ignores(tmp_path):
    files = REPO | {".gitignore": ".env\nvenv/\n"}
    commit(tmp_path / "clone", files)
    write_files(tmp_path / "clone", {"calc.py": FIXED, ".env": "KEY=1", "venv/lib/a.py": "pass"})
    assert stored(write_rows(tmp_path / "tasks.jsonl", ROW | {"source": "clone"})) == files | {
        "calc.py": FIXED
    }


def test_a_file_of_rows_may_be_a_link_on_ones_own_machine(tmp_path):
    link = write_files(tmp_path / "snapshot", {"README.md": ""}) / "test-00000-of-00001.jsonl"
    link.symlink_to(write_rows(tmp_path / "blobs/0a1b", ROW))
    assert [task.split for path in (link, link.parent) for task in read(path)] == ["test", "test"]


def test_a_source_around_the_rows_leaves_the_answers_out(tmp_path):
    assert stored(write_rows(write_files(tmp_path, REPO) / "tasks.jsonl", ROW | {"source": "."})) == REPO


@pytest.mark.parametrize("spelling", ["{}", "file://{}", "../clone"])
def test_a_repository_elsewhere_is_for_the_command_line_only(tmp_path, spelling):
    row = ROW | {
        "source": spelling.format(tmp_path / "clone"),
        "base_commit": commit(tmp_path / "clone", REPO),
    }
    path = write_rows(tmp_path / "set/tasks.jsonl", row)
    assert stored(path) == REPO
    for given, upload in [(path, True), (zipped(tmp_path / "set"), False)]:
        with pytest.raises(BadInput, match="line 1: source .* is outside the taskset"):
            read(given, upload=upload)


@pytest.mark.parametrize(
    "source", ["../private", "{}/private", "link", "ext::true", "ssh://-oProxyCommand=true/x"]
)
def test_no_row_can_name_a_folder_outside(tmp_path, source):
    write_files(tmp_path / "private", REPO)
    path = write_rows(
        tmp_path / "set/tasks.jsonl", ROW | {"source": source.format(tmp_path), "base_commit": "a"}
    )
    (tmp_path / "set/link").symlink_to(tmp_path / "private")
    with pytest.raises(BadInput, match="line 1: source"):
        read(path)


def test_a_link_in_a_source_stays_a_link(tmp_path):
    write_files(tmp_path, {"private.txt": "private", "set/repo/calc.py": BUGGY})
    (tmp_path / "set/repo/link").symlink_to(tmp_path / "private.txt")
    path = write_rows(tmp_path / "set/tasks.jsonl", ROW | {"source": "repo"})
    assert stored(path)["link"] == str(tmp_path / "private.txt")


@pytest.mark.parametrize("way", ["alternates", "gitfile"])
def test_an_uploaded_repository_cannot_borrow_objects_from_this_machine(tmp_path, way):
    base = commit(tmp_path / "private", REPO)
    write_rows(tmp_path / "set/tasks.jsonl", ROW | {"source": "clone", "base_commit": base})
    if way == "alternates":
        git(tmp_path, "clone", "-q", "--shared", "private", "set/clone")
    else:
        write_files(tmp_path / "set/clone", {".git": f"gitdir: {tmp_path}/private/.git\n"})
    with pytest.raises(BadInput, match="keeps its objects elsewhere"):
        read(zipped(tmp_path / "set"), upload=True)


@pytest.mark.parametrize("name", ["instruction.md", "tests"])
def test_a_task_folder_cannot_link_outside(tmp_path, name):
    write_files(tmp_path / "private", HARBOR)
    write_files(
        tmp_path / "set/calc", {path: text for path, text in HARBOR.items() if not path.startswith(name)}
    )
    (tmp_path / "set/calc" / name).symlink_to(tmp_path / "private" / name)
    with pytest.raises(BadInput, match=f"calc: {name} is a link to something outside"):
        read(tmp_path / "set")


def test_remote_sources_are_kept_as_references(tmp_path):
    remote = ROW | {"instance_id": "git", "source": "https://example.com/calc.git", "base_commit": "abc123"}
    tasks = read(write_rows(tmp_path / "tasks.jsonl", ROW, remote))
    assert [task.source for task in tasks] == [
        Source("pypi", "calc==1.0"),
        Source("git", remote["source"], "abc123"),
    ]


def test_a_commit_that_is_not_there_is_named(tmp_path):
    commit(tmp_path / "clone", REPO)
    with pytest.raises(BadInput, match="line 1: source 'clone' at base_commit abc123"):
        read(write_rows(tmp_path / "tasks.jsonl", ROW | {"source": "clone", "base_commit": "abc123"}))


def test_terminal_benchs_first_layout_keeps_its_answers_out_of_the_build(tmp_path):
    files = {
        "task.yaml": "instruction: Mend add().\n",
        "Dockerfile": "FROM base\nCOPY . /app\n",
        "calc.py": BUGGY,
    }
    answers = {
        "solution.sh": "fix\n",
        "run-tests.sh": "pytest -rA $TEST_DIR\n",
        "tests/test_outputs.py": "pass\n",
    }
    folder = write_files(tmp_path / "calc", files | answers)
    assert set(stored(folder, "build_archive")) == {"Dockerfile", "calc.py"}
    assert set(stored(folder, "tests_archive")) == {"test.sh", "run-tests.sh", "test_outputs.py"}
    assert stored(folder, "solution_archive") == {"solve.sh": "fix\n"}
