import io
import json
import shutil
import tarfile

import pytest
from django.core.files.storage import default_storage
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils.timezone import now
from msgspec import to_builtins

from envhub.audits.models import TaskAudit
from envhub.domain.audit import found
from envhub.jobs.models import Job
from envhub.tasksets.models import Version
from envhub.tasksets.services import add_taskset
from tests.support.factories import make_episode, make_run
from tests.support.tasksets import CLASSIC, HARBOR, ROW, write_files, write_rows
from workers.jobs import run_job

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def version(db, tmp_path):
    odd = ROW | {"instance_id": f"a/{SCRIPT}", "problem_statement": SCRIPT, "split": "items"}
    rows = [ROW, odd, CLASSIC | {"repo": "redis/redis", "FAIL_TO_PASS": ["SET works"]}]
    return add_taskset(path=write_rows(tmp_path / "tasks.jsonl", *rows), name="my set")


def finished():
    run_job(Job.objects.latest("pk").pk)
    return Job.objects.latest("pk")


def test_an_admin_uploads_an_archive(as_role, tmp_path):
    write_files(tmp_path / "set/calc", HARBOR)
    with open(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set"), "rb") as file:
        admin = as_role("admin")
        response = admin.post("/tasksets/-/add/", {"name": "harbor", "file": file})
    job, version = finished(), Version.objects.get()
    assert (response.url, job.result["url"]) == (job.get_absolute_url(), "/tasksets/harbor@1/")
    assert (version.format, version.origin, version.created_by.username) == ("harbor", "set.zip", "admin")
    assert "/logs/verifier/reward.txt" in admin.get(version.tasks.get().get_absolute_url()).text
    assert not default_storage.exists(job.args["transfer"])


def test_an_upload_cannot_name_the_files_around_it(api_as):
    file = SimpleUploadedFile("mine.jsonl", json.dumps(ROW | {"source": "../.."}).encode())
    assert api_as("admin").post("/api/tasksets", {"name": "set", "file": file}).json()["state"] == "queued"
    job = finished()
    assert job.bad_input
    assert job.error.startswith("mine.jsonl, line 1: source '../..' is outside the taskset")


def test_only_admins_add_tasksets(as_role, api_as):
    reviewer, api = as_role("reviewer"), api_as("reviewer")
    upload = {"name": "set", "file": SimpleUploadedFile("tasks.jsonl", b"{}")}
    generation = {"name": "set", "source": "pypi:a==1", "test_cmd": "pytest"}
    responses = [
        reviewer.post("/tasksets/-/add/"),
        reviewer.post("/tasksets/-/generate/"),
        api.post("/api/tasksets", upload),
        api.post("/api/generations", generation, content_type="application/json"),
    ]
    assert [response.status_code for response in responses] == [403] * 4


def test_the_generate_form_takes_no_path_of_the_server(as_role, tmp_path):
    admin = as_role("admin")
    form = {"name": "set", "method": "mutations", "test_cmd": "pytest", "count": 3, "seed": 0}
    assert (
        "must be pypi:NAME==VERSION or a git URL"
        in admin.post("/tasksets/-/generate/", form | {"source": tmp_path}).text
    )
    admin.post("/tasksets/-/generate/", form | {"source": "pypi:a==1", "requirements": "pytest\r\npytz"})
    assert Job.objects.get().args["recipe"]["requirements"] == ["pytest", "pytz"]


def test_pages_show_tasks_as_text_and_say_what_one_lacks(version, as_role):
    viewer = as_role("viewer")
    urls = [
        "/tasksets/",
        "/tasksets/my set/",
        *(row.get_absolute_url() for row in version.tasks.order_by("pk")),
    ]
    index, listing, plain, odd, lacking = (viewer.get(url).text for url in urls)
    assert "1 cannot run" in index
    assert "lacks a test command" in listing
    assert "tests/test_add.py::test_add" in plain
    assert "It lacks a test command" in lacking
    assert all("&lt;script&gt;" in page and SCRIPT not in page for page in (listing, odd))


@pytest.mark.parametrize(
    ("query", "count"),
    [("q=subtracts", 2), ("split=items", 1), ("incomplete=1", 1), ("page=x", 3), ("page=9", 0)],
)
def test_the_list_is_filtered_by_its_url(version, as_role, query, count):
    assert as_role("viewer").get(f"{version.get_absolute_url()}?{query}").text.count('href="/tasks/') == count


def test_a_task_shows_its_episodes_and_what_the_audit_found(version, as_role):
    row = version.tasks.get(name="calc-1")
    episode = make_episode(make_run(version=version), row.name, definition=row)
    checks = to_builtins([found("flaky", "Passed 2 of 3 times.")])
    TaskAudit.objects.create(
        task_hash=row.content_hash,
        checks=checks,
        kinds=" flaky ",
        defective=True,
        repeats=3,
        audited_at=now(),
    )
    page = as_role("viewer").get(row.get_absolute_url()).text
    assert episode.get_absolute_url() in page
    assert "Passed 2 of 3 times." in page


def test_the_api_lists_searches_and_gives_a_task(version, api_as):
    api = api_as("viewer")
    assert [(row["name"], row["version"], row["tasks"]) for row in api.get("/api/tasksets").json()] == [
        ("my set", 1, 3)
    ]
    [match] = api.get("/api/tasksets/my set@1/tasks?q=alert").json()["tasks"]
    assert api.get(f"/api/tasksets/my set/tasks/{match['task_id']}").json()["task"]["statement"] == SCRIPT
    assert api.get("/api/tasksets/my set@2").status_code == 404


def test_the_download_holds_what_can_run_and_names_the_rest(version, api_as):
    api = api_as("viewer")
    data = b"".join(api.get("/api/tasksets/my set/harbor").streaming_content)
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        assert [name.count("/") for name in tar.getnames() if name.endswith("task.toml")] == [2, 2]
        assert b"lacks a test command" in tar.extractfile(tar.getmembers()[-1]).read()
    assert api.get("/api/tasksets/my set/harbor?task=nowhere").status_code == 400
