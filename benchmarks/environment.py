"""What a client of the environment waits for: a reset, a step and the reward, alone and with others at once.

    python -m benchmarks.environment [--quick]

It plays the example task over OpenEnv's WebSocket, on the best runtime there is.
"""

import json
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from websockets.sync.client import connect

from benchmarks.scratch import is_quick, scratch_site
from tests.support.recipes import CALC, FIX

STEPS = 10
CLIENT_LIMIT = 60_000


def main() -> None:
    episodes = 8 if is_quick(__doc__) else 48
    with scratch_site() as site:
        site.cli("taskset", "add", CALC / "tasks.jsonl", "--name", "calc")
        site.add_user("trainer", "reviewer")
        token = site.json("token", "add", "trainer", "--max-open-episodes", "16")["token"]
        with site.serving():
            url = f"{site.url.replace('http', 'ws')}/env/{token}/calc/ws"
            play(url)  # builds the task
            print(f"{episodes} episodes of {STEPS} steps. Clients allow {CLIENT_LIMIT:,} ms for an answer.")
            for clients in (1, 8):
                measure(url, episodes, clients)


def measure(url: str, episodes: int, clients: int) -> None:
    began, waits = time.perf_counter(), defaultdict(list)
    with ThreadPoolExecutor(clients) as pool:
        for timings in pool.map(play, [url] * episodes):
            for name, milliseconds in timings:
                waits[name].append(milliseconds)
    rate = episodes / (time.perf_counter() - began) * 60
    figures = [f"{name} {statistics.median(ms):.0f} ms (most {max(ms):.0f})" for name, ms in waits.items()]
    print(f"{clients} at once: {rate:.0f} episodes a minute; median {', '.join(figures)}")


def play(url: str) -> list[tuple[str, float]]:
    timings = []
    with connect(url) as socket:

        def exchange(name: str, kind: str, **data: Any) -> Any:
            began = time.perf_counter()
            socket.send(json.dumps({"type": kind, "data": data}))
            answer = json.loads(socket.recv())["data"]
            timings.append((name, (time.perf_counter() - began) * 1000))
            return answer

        exchange("reset", "reset", task_id="add", patience=600)
        for command in ["cat calc.py"] * (STEPS - 1) + [FIX]:
            exchange("step", "step", command=command)
        assert exchange("reward", "step", submit=True)["reward"] == 1
    return timings


if __name__ == "__main__":
    main()
