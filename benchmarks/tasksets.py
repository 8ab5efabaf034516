"""Loads 365,000 tasks of about 2 kB with `envhub taskset add`, then times their list and search pages.

python benchmarks/tasksets.py [--quick]
"""

import itertools
import json
import os
import random
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TASKS, QUICK_TASKS = 365_000, 20_000
LOAD_SECONDS, LOAD_MB, PAGE_SECONDS = 180, 500, 0.3
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def write_rows(path: Path, count: int) -> None:
    """Statements draw on 50,000 words, a few of them common and most rare, as in real text."""
    chance = random.Random(0)
    vocabulary = ["the", *("".join(chance.choices(SYLLABLES, k=3)) for _ in range(50_000))]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))
    with path.open("w") as file:
        for number in range(count):
            words = chance.choices(vocabulary, cum_weights=weights, k=170)
            module, code = words[-1], [" ".join(words[at : at + 5]) for at in range(120, 160, 5)]
            lines = "".join(f"{sign}    {line}\n" for sign, line in zip("   -+   ", code, strict=True))
            row = {
                "instance_id": f"owner__project{number % 900}-{number}",
                "problem_statement": " ".join(words[:120]),
                "patch": f"--- a/{module}.py\n+++ b/{module}.py\n@@ -1,7 +1,7 @@\n{lines}",
                "FAIL_TO_PASS": [f"tests/test_{module}.py::test_{word}" for word in words[:2]],
                "PASS_TO_PASS": [f"tests/test_{module}.py::test_{word}_{word}" for word in words[160:170]],
                "source": f"pypi:project{number % 900}==1.0",
                "requirements": ["pytest"],
                "test_cmd": "python -m pytest -rA",
                "split": "test" if number % 10 == 0 else "train",
            }
            file.write(json.dumps(row) + "\n")


def load(path: Path, home: Path) -> None:
    """Meanwhile, another writer asks for SQLite's lock again and again."""
    command = [sys.executable, "-m", "envhub", "taskset"]
    subprocess.run([*command, "list"], check=True, capture_output=True)
    other, waits = sqlite3.connect(home / "envhub.sqlite3", timeout=600, isolation_level=None), [0.0]
    began = time.monotonic()
    process = subprocess.Popen([*command, "add", path, "--name", "large"], stderr=subprocess.DEVNULL)
    while process.poll() is None:
        asked = time.monotonic()
        other.executescript("BEGIN IMMEDIATE; COMMIT")
        waits.append(time.monotonic() - asked)
        time.sleep(0.2)
    seconds, usage = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert process.returncode == 0, "the load failed"
    megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    print(f"load: {seconds:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU (target {LOAD_SECONDS} s)")
    print(f"peak memory: {megabytes:.0f} MB (target {LOAD_MB} MB)")
    print(f"longest wait of another writer: {max(waits):.2f} s")


def time_pages(count: int) -> None:
    import django

    django.setup()
    from django.test import Client

    from envhub.accounts.services import add_user

    client = Client(headers={"Host": "localhost"})
    client.force_login(add_user(name="reader", role="viewer", password="correct horse battery"))
    queries = {
        "first page": "",
        "last page": f"page={count // 50}",
        "a split's last page": f"split=train&page={count * 9 // 500}",
        "one id": f"q=project{(count - 1) % 900}-{count - 1}",
        "part of every id": "q=owner",
        "a word in every task": "q=the",
        "a rare word with a common one, in a split": "q=the+project899&split=test",
        "no match": "q=nowhere",
    }
    urls = {"tasksets": "/tasksets/"} | {name: f"/tasksets/large/?{query}" for name, query in queries.items()}
    for name, url in urls.items():
        times = []
        for _ in range(5):
            began, used = time.monotonic(), time.process_time()
            assert client.get(url).status_code == 200
            times.append((time.monotonic() - began, time.process_time() - used))
        seconds, cpu = map(statistics.median, zip(*times, strict=True))
        print(f"{name}: {seconds:.3f} s, {cpu:.3f} s of CPU (target {PAGE_SECONDS} s)")


def main() -> None:
    count = QUICK_TASKS if "--quick" in sys.argv else TASKS
    with tempfile.TemporaryDirectory() as folder:
        home, path = Path(folder) / "home", Path(folder) / "tasks.jsonl"
        os.environ.pop("ENVHUB_DATABASE_URL", None)
        os.environ.update(ENVHUB_HOME=str(home), DJANGO_SETTINGS_MODULE="envhub.settings")
        write_rows(path, count)
        print(f"{count:,} tasks of {path.stat().st_size / count:,.0f} bytes", flush=True)
        load(path, home)
        time_pages(count)


if __name__ == "__main__":
    main()
