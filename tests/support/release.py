"""Writes this release's fixture for tests/test_releases.py, from episodes that really run."""

import json
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import httpx

from envhub import __version__
from tests.support.site import Site
from tests.support.toy import CHEAT, FIX, write_taskset

API = [
    "/api/runs",
    "/api/tasksets/toy/tasks/cheat",
    "/api/runs/scripted/episodes",
    "/api/runs/imported/episodes",
    "/api/episodes/2/steps",
    "/api/episodes/2/review",
    "/api/rates?run=scripted",
]
PAGES = {
    "/episodes/2/?step=2": "3.75",
    "/episodes/2/?tab=scoring": "test_mean",
    "/episodes/2/?tab=files&path=average.py": "values",
    "/search/?q=3.75": "/episodes/2/",
    "/tasksets/toy/?q=too+low": "honest",
    "/audits/1/": "gameable",
}


def fill(site, scratch):
    site.add_user("owner", "admin")
    site.cli("taskset", "add", write_taskset(scratch, ["honest", "cheat"]), "--name", "toy")
    (scratch / "script.json").write_text(json.dumps({"honest": [FIX], "cheat": ["seq 20000", CHEAT]}))
    site.cli("run", "toy", "--name", "scripted", "--harness", "script", "--script", scratch / "script.json")
    site.cli("taskset", "audit", "toy", "--task", "honest", "--repeats", 2)
    site.cli("export", "scripted", "--format", "harbor", "--out", scratch / "job")
    token = site.json("token", "add", "owner")["token"]
    with site.serving(), httpx.Client(base_url=site.url, timeout=120, trust_env=False) as client:
        client.headers["Authorization"] = f"Bearer {token}"
        verdict = {"label": "hack", "reason": "Scripted verdict: the expected value was changed."}
        client.post("/api/episodes/2/verdicts", json=verdict).raise_for_status()
        site.cli("import", scratch / "job", "--name", "imported")
        return {"token": token, "api": {url: client.get(url).raise_for_status().json() for url in API}}


def main():
    folder = Path(__file__).parents[1] / "fixtures/releases" / __version__
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(Path(scratch) / "home")
        expected = fill(site, Path(scratch)) | {"pages": PAGES}
        (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        site.cli("backup", folder / "backup.zip")
        with closing(sqlite3.connect(site.home / "envhub.sqlite3")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with tarfile.open(folder / "home.tar.xz", "w:xz") as archive:
            for name in ("envhub.sqlite3", "blobs"):
                archive.add(site.home / name, name)


if __name__ == "__main__":
    main()
