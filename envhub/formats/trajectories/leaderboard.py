"""SWE-bench's leaderboard. Each entry that gives its result on every task is a run."""

from collections.abc import Iterator

from envhub.domain.episode import Trajectory
from envhub.domain.errors import BadInput
from envhub.formats.trajectories.files import File
from envhub.formats.trajectories.found import Found, RunInfo, add_score, recorded, result_key
from envhub.formats.trajectories.values import Row, has, items, number, obj, objects, text, usage, verdict


def recognises(file: File) -> bool:
    return has(file.document, "leaderboards") or (
        has(file.document, "instance_ids") and bool(obj(file.document, "resolved"))
    )


def read(file: File) -> Iterator[Found]:
    for name, resolved in obj(file.document, "resolved").items():
        passed = set(map(text, items(resolved)))
        tasks = dict.fromkeys([*map(text, items(file.document["instance_ids"])), *sorted(passed)])
        details = {task_id: {"resolved": task_id in passed} for task_id in tasks}
        yield from _episodes(file, RunInfo(format="leaderboard", label=name), details)
    entries = [
        entry
        for board in objects(file.document.get("leaderboards"))
        for entry in objects(board.get("results"))
    ]
    detailed = {
        text(entry.get("folder") or entry.get("name")): entry
        for entry in entries
        if obj(entry, "per_instance_details")
    }
    if entries and not detailed:
        raise BadInput("no entry of this leaderboard gives results by task")
    for name, entry in detailed.items():
        yield from _episodes(file, _run(name, entry), entry["per_instance_details"])


def _run(name: str, entry: Row) -> RunInfo:
    version = entry.get("mini-swe-agent_version")
    tags = [text(tag) for tag in items(entry.get("tags"))]
    run = RunInfo(
        format="leaderboard",
        label=name,
        model=next((tag.removeprefix("Model: ") for tag in tags if tag.startswith("Model: ")), ""),
        setup=recorded(
            harness=version and "mini-swe-agent",
            harness_version=version,
            attempts=1 if any(tag.endswith("Attempts - 1") for tag in tags) else None,
        ),
    )
    details = entry["per_instance_details"].values()
    passed = sum(bool(obj(detail).get("resolved")) for detail in details)
    if (stated := number(entry.get("resolved"))) is not None and abs(
        stated - 100 * passed / len(details)
    ) > 0.051:
        held = f"{passed:,} of {len(details):,} ({passed / len(details):.1%})"
        run.note(f"The leaderboard states {stated:g}%, but its details hold {held}.")
    return run


def _episodes(file: File, run: RunInfo, details: Row) -> Iterator[Found]:
    run.results = {
        result_key(task_id, 1): verdict(obj(detail).get("resolved")) for task_id, detail in details.items()
    }
    for task_id, detail in details.items():
        trajectory = Trajectory(task_id=task_id, attempt=1, usage=usage(cost=obj(detail).get("cost")))
        add_score(trajectory, run.results[key := result_key(task_id, 1)], "SWE-bench")
        yield Found(run=run, trajectory=trajectory, key=key, original=file.original)
