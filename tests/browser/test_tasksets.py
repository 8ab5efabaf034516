from playwright.sync_api import expect

from envhub.jobs.models import Job
from tests.support.tasksets import ROW, write_rows
from workers.jobs import run_job


def test_an_admin_uploads_searches_and_opens_a_task(live_server, user_named, open_page, tmp_path):
    other = ROW | {"instance_id": "calc-2", "problem_statement": "Division rounds wrongly."}
    page = open_page(live_server.url, user_named("ada", "admin").username)
    page.goto("/tasksets/")
    page.get_by_role("link", name="Add a taskset").click()
    page.get_by_label("File").set_input_files(write_rows(tmp_path / "my tasks.jsonl", ROW, other))
    expect(page.get_by_label("Name")).to_have_value("my-tasks")
    with page.expect_navigation():
        page.get_by_role("button", name="Add taskset").click()
    run_job(Job.objects.get().pk)
    page.get_by_role("link", name="Open the result").click()

    page.get_by_label("Search tasks").fill("division")
    expect(page.locator("#tasks tbody tr")).to_have_count(1, timeout=30_000)
    assert page.url.endswith("/tasksets/my-tasks@1/?q=division")
    page.get_by_role("link", name="calc-2").click()
    expect(page.get_by_text("Division rounds wrongly.")).to_be_visible()
