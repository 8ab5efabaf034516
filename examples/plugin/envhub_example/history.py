"""JSON Lines such as {"task": "add", "shell_history": ["ls"], "passed": true}."""

from collections.abc import Iterator
from typing import Any

from envhub.domain.episode import Trajectory
from envhub.domain.step import Step
from envhub.domain.value import content_hash
from envhub.formats.trajectories.calls import shell_call
from envhub.formats.trajectories.files import File
from envhub.formats.trajectories.found import Found, add_score


def recognises(file: File) -> bool:
    return "shell_history" in file.first


def read(file: File) -> Iterator[Found]:
    run = file.reading.run(format="shell-history", label=file.label, place=file.path)

    def episode(row: dict[str, Any], line: int) -> Found:
        steps = [Step(calls=[shell_call(command)]) for command in row["shell_history"]]
        trajectory = Trajectory(task_id=row["task"], steps=steps)
        add_score(trajectory, float(row["passed"]), "shell-history")
        return Found(run=run, trajectory=trajectory, key=content_hash([row, line]))

    return file.each(episode)
