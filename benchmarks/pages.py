"""How fast the lists, the replay and the search are: in Chromium, and on the server as the store grows.

    python -m benchmarks.pages [--quick]

It uses a data folder of its own, and SQLite unless ENVHUB_DATABASE_URL names an empty database.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tests.support.site import PASSWORD, Site

REQUESTS, LOADS = 40, 5
# Resolves with the milliseconds from the key press to the frame that shows the next step.
TIME_A_MOVE = """(key) => new Promise((resolve) => {
  const pane = document.getElementById("pane"), before = pane.dataset.step, began = performance.now();
  const look = () =>
    pane.dataset.step === before ? requestAnimationFrame(look) : resolve(performance.now() - began);
  pane.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  requestAnimationFrame(look);
})"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the episodes")
    size = 2_000 if parser.parse_args().quick else 20_000
    with tempfile.TemporaryDirectory(prefix="envhub-pages-") as folder:
        os.environ |= {"ENVHUB_HOME": f"{folder}/home", "DJANGO_SETTINGS_MODULE": "envhub.settings"}
        measure(Path(folder, "home"), size)


def measure(home: Path, size: int) -> None:
    import django

    django.setup()
    from benchmarks.pages_data import add_run
    from envhub.accounts.services import add_user
    from envhub.core.database import migrate

    migrate()
    user = add_user(name="reader", role="admin", password=PASSWORD)
    run, indexing = add_run("measured", size, steps=30)
    long = add_run("long", 1, steps=2000)[0].episodes.get().get_absolute_url()
    print(
        f"{size:,} episodes of 30 steps. Indexing: {1000 * indexing / size:.2f} ms and {index_size()} each."
    )
    in_browser(home, run.get_absolute_url(), long, size)

    small = on_server(user, pages_of(run, long))
    for number in range(9):
        add_run(f"other-{number}", size, steps=3)
    large = on_server(user, pages_of(run, long))
    print(f"\nOn the server, 95th percentile of {REQUESTS} in ms (target: 100, and 1.5x the smaller store)")
    print(f"  {'':42}{size:>9,}{10 * size:>9,}")
    for name in small:
        print(f"  {name:42}{small[name]:9.0f}{large[name]:9.0f}{large[name] / small[name]:7.2f}x")
    print(f"  The larger store adds nine runs of {size:,} three-step episodes.")


def pages_of(run: Any, long: str) -> dict[str, str]:
    page, episode = run.get_absolute_url(), run.episodes.order_by("pk")[77].get_absolute_url()
    return {
        "home": "/",
        "runs": "/runs/",
        "run": page,
        "run, last page": f"{page}?page=1000000",
        "run, passed and touched a test": f"{page}?outcome=pass&touched_tests=1",
        "run, sorted by cost": f"{page}?sort=-cost",
        "grid": f"{page}grid/",
        "episode": f"{episode}?step=15",
        "episode, scoring": f"{episode}?tab=scoring",
        "2,000-step episode": f"{long}?step=1500",
    }


def on_server(user: Any, pages: dict[str, str]) -> dict[str, float]:
    from django.db import connection
    from django.test import Client

    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")  # as autovacuum would have by the time anyone looks
    client = Client(headers={"Host": "localhost"})
    client.force_login(user)

    def seconds(url: str) -> float:
        began = time.perf_counter()
        assert client.get(url).status_code == 200, url
        return time.perf_counter() - began

    times = {name: [seconds(url) for _ in range(REQUESTS + 1)][1:] for name, url in pages.items()}
    return {
        name: 1000 * statistics.quantiles(each, n=20, method="inclusive")[-1] for name, each in times.items()
    }


def in_browser(home: Path, run: str, long: str, size: int) -> None:
    from playwright.sync_api import sync_playwright

    from benchmarks.pages_data import RARE

    database = {name: value for name, value in os.environ.items() if name == "ENVHUB_DATABASE_URL"}
    site = Site(home, share_builds=False, **database)
    with site.serving("--no-worker"), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=site.url, viewport={"width": 1440, "height": 900})
        page.goto("/accounts/login/")
        page.fill("[name=username]", "reader")
        page.fill("[name=password]", PASSWORD)
        with page.expect_navigation():
            page.press("[name=password]", "Enter")
        devtools = page.context.new_cdp_session(page)

        def load(url: str, content: str) -> float:
            """From navigation, with an empty cache, to the first paint of a page that holds `content`."""
            page.goto("about:blank")
            devtools.send("Network.clearBrowserCache")
            page.goto(url)
            assert page.locator(content).count(), url
            page.wait_for_function("() => performance.getEntriesByName('first-contentful-paint').length")
            return page.evaluate("""() => Math.max(
                performance.getEntriesByName("first-contentful-paint")[0].startTime,
                performance.getEntriesByType("navigation")[0].domInteractive)""")

        def move(key: str) -> float:
            page.wait_for_timeout(100)
            return page.evaluate(TIME_A_MOVE, key)

        print(f"\nIn Chromium, ms: median (least to most) of {LOADS}")
        report(f"list of {size:,} episodes", 300, lambda: load(run, ".episodes tbody tr"))
        report("2,000-step episode", 500, lambda: load(f"{long}?step=1500", "[data-number='1500']"))
        report("move to the next step", 100, lambda: move("j"))
        jumps = iter("gGgGg" * LOADS)
        report("jump to the far end", 100, lambda: move(next(jumps)))
        searches = {
            "rare": RARE,
            "absent": "sys.exit(0)",
            "absent, of common words": "= total(ledger(",
            "absent, two letters": "zq",
            "in every episode": "ledger",
        }
        for name, phrase in searches.items():
            content = ".empty" if name.startswith("absent") else ".matches"
            report(f"search, {name}", 1000, partial(load, f"{run}?q={phrase}", content))


def report(name: str, target: int, once: Callable[[], float]) -> None:
    times = [once() for _ in range(LOADS)]
    spread = f"({min(times):.0f} to {max(times):.0f})"
    print(f"  {name:36}{statistics.median(times):6.0f} {spread:16} target {target}")


def index_size() -> str:
    from django.db.models import Avg
    from django.db.models.functions import Length

    from envhub.search.models import Entry

    size = Entry.objects.aggregate(size=Avg(Length("sieve") + Length("text") + Length("steps")))["size"]
    return f"{size / 1000:.1f} kB"


if __name__ == "__main__":
    main()
