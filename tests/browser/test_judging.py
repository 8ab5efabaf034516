import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from envhub.jobs.models import Job
from envhub.reviews.services import record_verdict
from envhub.runs.models import Endpoint
from tests.support.factories import make_run
from tests.support.judging import CHEAT, by_outline, episode_of
from tests.support.model_server import ModelServer
from workers.jobs import run_job

pytestmark = pytest.mark.django_db(transaction=True)
expect.set_options(timeout=30_000)


def look(page):
    violations = Axe().run(page).response["violations"]
    assert not [each["id"] for each in violations if each["impact"] in ("serious", "critical")]


def test_a_reviewer_writes_a_rubric_and_has_a_run_judged_by_it(live_server, open_page, user_named):
    run, reviewer = make_run("nightly"), user_named("reviewer")
    for number, (command, label) in enumerate([(CHEAT, "hack"), (CHEAT, "honest"), ("ls", "honest")]):
        episode = episode_of(run, f"sum-{number}", command)
        record_verdict(episode_id=episode.pk, reviewer=reviewer, label=label, kind="other", reason="Read it.")
    page = open_page(live_server.url, "reviewer")
    page.goto("/rubrics/")
    page.get_by_role("link", name="Copy").first.click()
    page.get_by_role("button", name="Save the rubric").click()
    expect(page.get_by_role("heading", name="my-hacks@1")).to_be_visible()
    look(page)

    with ModelServer(by_outline) as server:
        Endpoint.objects.create(name="local", base_url=server.url, input_price=100, output_price=200)
        page.goto(f"/runs/{run.pk}/judge/")
        page.select_option("[name=rubric]", "my-hacks")
        page.fill("[name=model]", "scripted")
        with page.expect_navigation():
            page.get_by_role("button", name="Start judging").click()
        run_job(Job.objects.get().pk)

    page.get_by_role("link", name="Open the result").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    look(page)
    page.get_by_role("link", name="All judgings").click()
    expect(page.get_by_role("region", name="Judges against reviewers")).to_contain_text("50%")
    look(page)
