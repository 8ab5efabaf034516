"""Episodes a second on a toy task, two at a time, against Harbor 0.25 on the same engine.

    eval "$(.ci/docker-engine start)"; python -m benchmarks.throughput [--quick]

On Docker both tools run one Harbor task folder with its reference solution, and envhub grades in a second
container. bubblewrap runs no images, so it gets the same repository, fix and tests as a row. Each rate is
taken from the first episode's start to the last one's end, with the environment built beforehand.
Harbor needs Compose on the path.
"""

import json
import os
import subprocess
from datetime import datetime
from pathlib import Path

from benchmarks.scratch import is_quick, scratch_site
from tests.support import peers, toy
from tests.support.runtimes import compose_variables
from tests.support.site import Site
from tests.support.tasksets import write_files

AT_A_TIME, IMAGE = 2, "envhub-benchmark-toy"
TARGETS = {"docker": 4, "bubblewrap": 15}
TEST = """#!/bin/bash
cd /app
if python3 -m pytest -rA >&2; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
"""


def write_harbor_task(folder: Path, repository: Path) -> Path:
    dockerfile = f"FROM {os.environ['ENVHUB_DOCKER_IMAGE']}\nWORKDIR /app\nCOPY . /app\n"
    (recipe := repository.parent / "Dockerfile").write_text(dockerfile)
    build = ["docker", "build", "--tag", IMAGE, "--file", recipe, repository]
    subprocess.run(build, env=os.environ | {"DOCKER_BUILDKIT": "0"}, check=True, capture_output=True)
    files = {
        "instruction.md": "mean() is too low. Mend it.",
        "task.toml": f'version = "1.0"\n[environment]\ndocker_image = "{IMAGE}"\n',
        "environment/Dockerfile": f"FROM {IMAGE}\n",
        "solution/solve.sh": f"#!/bin/bash\ncd /app\n{toy.FIX}\n",
        "tests/test.sh": TEST,
    }
    return write_files(folder, files)


def harbor_rates(task: Path, count: int) -> tuple[float, float]:
    """As it runs, and as it would if each trial ended with its verifier."""
    folder = task.parent
    job = {"agents": [{"name": "oracle"}], "tasks": [{"path": str(task)}], "jobs_dir": str(folder / "jobs")}
    (folder / "job.json").write_text(
        json.dumps(job | {"n_attempts": count, "n_concurrent_trials": AT_A_TIME})
    )
    command = [peers.peer("harbor") / "harbor", "run", "-y", "-c", "job.json"]
    env = os.environ | peers.QUIET | compose_variables(folder)
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    trials = [json.loads(path.read_text()) for path in folder.glob("jobs/*/*/result.json")]
    assert not (failures := [trial["exception_info"] for trial in trials if trial["exception_info"]]), (
        failures[0]
    )
    assert [trial["verifier_result"]["rewards"]["reward"] for trial in trials] == [1] * count
    starts, ends, verified = (
        [datetime.fromisoformat(text).timestamp() for text in texts]
        for texts in (
            [trial["started_at"] for trial in trials],
            [trial["finished_at"] for trial in trials],
            [trial["verifier"]["finished_at"] for trial in trials],
        )
    )
    return count / (max(ends) - min(starts)), count * AT_A_TIME / (sum(verified) - sum(starts))


def our_rate(site: Site, runtime: str, path: Path, count: int) -> float:
    from envhub.runs.models import Try

    site.cli("taskset", "add", path, "--name", runtime)
    options = ["--harness", "reference", "--runtime", runtime, "--concurrency", AT_A_TIME]
    site.cli("run", runtime, "--name", f"{runtime}-build", *options)
    site.cli("run", runtime, "--name", runtime, "--attempts", count, *options)
    assert [episode["scores"]["isolated"] for episode in site.json("episodes", runtime)] == [1] * count
    starts, ends = zip(
        *Try.objects.filter(episode__run__name=runtime).values_list("started_at", "ended_at"), strict=True
    )
    return count / (max(ends) - min(starts)).total_seconds()


def main() -> None:
    theirs, ours = (2, 8) if is_quick(__doc__) else (8, 40)
    with scratch_site() as site:
        rows = toy.write_taskset(site.home.parent / "rows")
        task = write_harbor_task(site.home.parent / "mean", rows.parent / "repo")
        harbor, without_teardown = harbor_rates(task, theirs)
        print(
            f"Harbor: {harbor:.2f} episodes a second, {without_teardown:.2f} with its teardown left out",
            flush=True,
        )
        for runtime, path in (("docker", task), ("bubblewrap", rows)):
            rate = our_rate(site, runtime, path, ours)
            print(
                f"envhub on {runtime}: {rate:.2f} episodes a second, {rate / harbor:.1f}x Harbor "
                f"(target {TARGETS[runtime]}x), {rate / without_teardown:.1f}x with its teardown left out",
                flush=True,
            )


if __name__ == "__main__":
    main()
