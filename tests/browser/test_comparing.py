import re

import pytest
from playwright.sync_api import expect

from tests.browser.test_reviewing import serious_violations
from tests.support.factories import SETUP
from tests.support.results import scored_run

pytestmark = pytest.mark.django_db(transaction=True)

NAME = '<a href="/x">--bg</a>'


def click_on(page, mark, across=0.5):
    """Plotly listens on a sheet that lies over its marks."""
    mark.scroll_into_view_if_needed()
    box = mark.bounding_box()
    with page.expect_navigation():
        page.mouse.click(box["x"] + box["width"] * across, box["y"] + box["height"] / 4, delay=50)


def drawn(page):
    expect(page.locator("[data-plot]").first).to_be_visible()
    expect(page.locator("[data-plot]:not([data-drawn])")).to_have_count(0)


def test_charts_are_drawn_follow_the_theme_and_lead_to_episodes(live_server, open_page, user_named):
    a, b = scored_run(NAME, ["11", "11", "1E"], cost=0.4), scored_run("b", ["00", "11", "10"], cost=0.1)
    scored_run("generous", ["11", "11", "11"], setup=SETUP | {"attempts": 2, "timeout": 2400})
    page, requests = open_page(live_server.url, user_named("ann").username), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto("/compare/")
    page.get_by_label(NAME).check(), page.get_by_label("b", exact=True).check()
    assert not serious_violations(page)
    page.get_by_role("button", name="Compare the ticked runs").click()
    drawn(page)
    comparison = page.url

    expect(page.locator("[data-sentence]")).to_contain_text("not distinguishable")
    expect(page.locator("#rates .ytick")).to_have_text(["b", NAME])
    expect(page.locator("[data-plot] a")).to_have_count(0)
    assert not serious_violations(page)
    tick = page.locator("#rates .ytick text").first
    light = tick.evaluate("text => getComputedStyle(text).fill")
    page.locator("[data-theme-switch]").click()
    expect(tick).not_to_have_css("fill", light)
    with page.expect_download() as download:
        page.locator("#rates [data-save]").click()
    assert download.value.path().read_text().startswith("<svg")

    click_on(page, page.locator("#tasks .heatmaplayer image"), across=0.15)
    passed, failed = a.episodes.get(task_id="t0", attempt=1), b.episodes.get(task_id="t0", attempt=1)
    expect(page).to_have_url(re.compile(f"/episodes/{failed.pk}/beside/{passed.pk}/"))
    page.goto(comparison)
    drawn(page)
    click_on(page, page.locator("#rates .point").first)
    expect(page).to_have_url(re.compile(rf"/runs/{b.pk}/\?outcome=pass"))

    for address in (f"/runs/{a.pk}/scores/", f"/runs/{a.pk}/leaderboard/"):
        page.goto(address)
        drawn(page)
        assert not serious_violations(page)
    page.goto(f"/compare/?run={a.pk}&run=generous")
    expect(page.locator("[data-problem]")).to_contain_text(["2,400 s"])
    expect(page.locator("main")).not_to_contain_text("%")
    assert not serious_violations(page)
    assert all(url.startswith((live_server.url, "data:", "blob:")) for url in requests)
