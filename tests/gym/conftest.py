import httpx
import pytest

from tests.support.recipes import CALC
from tests.support.runtimes import runtime_named
from tests.support.site import Site, wait_until


class Served(Site):
    """A running site with the example tasks, and a reviewer named trainer."""

    def token(self, *options, user="trainer"):
        return self.json("token", "add", user, *options)["token"]

    def address(self, token=None):
        return f"{self.url}/env/{token or self.secret}/calc"

    def api(self, path):
        return (
            httpx.get(
                f"{self.url}/api{path}", headers={"Authorization": f"Bearer {self.secret}"}, timeout=120
            )
            .raise_for_status()
            .json()
        )

    def episodes(self, run):
        return self.api(f"/runs/{run}/episodes")

    def ended(self, run):
        """The run's episodes, once none is under way."""

        def all_ended():
            episodes = self.episodes(run)
            return all(each["status"] not in ("queued", "running") for each in episodes) and episodes

        return wait_until(all_ended, f"the episodes of {run} to end")


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    runtime_named("bubblewrap")
    site = Served(
        tmp_path_factory.mktemp("gym") / "home", ENVHUB_LOG_LEVEL="debug", MODEL_KEY="a-made-up-key"
    )
    site.cli("taskset", "add", CALC / "tasks.jsonl", "--name", "calc")
    site.add_user("trainer", "reviewer")
    site.secret = site.token("--max-open-episodes", "100")
    with site.serving() as process:
        site.log = process.log
        yield site
