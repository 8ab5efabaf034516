"""How long two runs of 20,000 episodes take to compare: on the server, and until Chromium has drawn them.

    python -m benchmarks.comparisons [--quick]

It uses a data folder of its own, and SQLite unless ENVHUB_DATABASE_URL names an empty database.
"""

import random
import shutil
import time
from functools import partial
from typing import Any

from benchmarks.pages import report
from benchmarks.scratch import is_quick, scratch_site
from tests.support.site import PASSWORD, Site

TARGET = 1000
# Resolves with the milliseconds from navigation to the frame in which no chart is left to draw.
ALL_DRAWN = """() => new Promise((resolve) => {
  const look = () => document.querySelector("[data-plot]:not([data-drawn])") ? requestAnimationFrame(look) : resolve(performance.now());
  look();
})"""  # noqa: E501


def main() -> None:
    size = 2_000 if is_quick(__doc__) else 20_000
    with scratch_site() as site:
        from envhub.accounts.services import add_user

        user = add_user(name="reader", role="viewer", password=PASSWORD)
        pages = {}
        for attempts in (1, 5):
            a, b = (add_run(f"{name}-{attempts}", size, attempts) for name in "ab")
            pages[f"{size // attempts:,} tasks x {attempts}"] = f"/compare/?run={a.pk}&run={b.pk}"
        print(
            f"Two runs of {size:,} episodes. Nothing of a comparison is cached. In ms: median (least to most)"
        )
        on_server(user, pages)
        in_browser(site, pages)


def add_run(name: str, episodes: int, attempts: int) -> Any:
    from tests.support.results import scored_run

    difficulty, luck = random.Random(0), random.Random(name)
    chances = {f"task-{at:05}": difficulty.betavariate(0.5, 0.5) for at in range(episodes // attempts)}
    results = {
        task: ["E" if luck.random() < 0.02 else int(luck.random() < chance) for _ in range(attempts)]
        for task, chance in chances.items()
    }
    return scored_run(
        name, results, hashes={task: task.rjust(64, "0") for task in results}, cost=luck.random()
    )


def on_server(user: Any, pages: dict[str, str]) -> None:
    from django.test import Client

    client = Client(headers={"Host": "localhost"})
    client.force_login(user)

    def milliseconds(url: str) -> float:
        began = time.perf_counter()
        assert "data-sentence" in client.get(url).text
        return 1000 * (time.perf_counter() - began)

    for name, url in pages.items():
        report(f"{name}, on the server", TARGET, partial(milliseconds, url))


def in_browser(site: Site, pages: dict[str, str]) -> None:
    from playwright.sync_api import sync_playwright

    with site.serving("--no-worker"), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=site.url, viewport={"width": 1440, "height": 900})
        page.goto("/accounts/login/")
        page.get_by_label("Username").fill("reader")
        page.get_by_label("Password").fill(PASSWORD)
        with page.expect_navigation():
            page.keyboard.press("Enter")

        def drawn(url: str) -> float:
            page.goto("about:blank")
            page.goto(url)
            return page.evaluate(ALL_DRAWN)

        def painted(url: str) -> float:
            drawn(url)
            return page.evaluate("() => performance.getEntriesByName('first-contentful-paint')[0].startTime")

        for name, url in pages.items():
            report(f"{name}, result and tables", TARGET, partial(painted, url))
            report(f"{name}, every chart", TARGET, partial(drawn, url))


if __name__ == "__main__":
    main()
