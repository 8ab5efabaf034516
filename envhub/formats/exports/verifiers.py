from collections.abc import Iterable
from pathlib import Path

from envhub.domain.episode import Status
from envhub.domain.step import Step
from envhub.domain.value import content_hash
from envhub.formats.exports.shared import Row, block_of, chat_of, present, write_lines
from envhub.formats.trajectories.carried import KEY, Carried, CarriedRun

SUFFIX = ""
FILE = "traces.jsonl"
ABOUT = "Verifiers' traces.jsonl. It holds text and no token ids, so it suits review, not on-policy RL."
RUNTIMES = {"docker": "docker", "process": "subprocess", "subprocess": "subprocess"}


def write(run: CarriedRun, episodes: Iterable[Carried], out: Path) -> None:
    out.mkdir()
    write_lines(out / FILE, map(_episode, episodes))


def _episode(episode: Carried) -> Row:
    trajectory, run = episode.episode, episode.run
    name = content_hash([run.name, trajectory.task_id, trajectory.attempt])
    asked = next((message.text for message in reversed(trajectory.prompt) if message.role == "user"), None)
    task = {
        "type": "Task",
        "key": trajectory.task_id,
        "data": present({"name": trajectory.task_id, "prompt": asked}),
    }
    ok = trajectory.status not in (Status.ERROR, Status.CANCELLED)
    errors = [] if ok else [{"type": trajectory.status.value, "message": trajectory.error}]
    chat = list(chat_of(episode))
    runtime = RUNTIMES.get(str(run.setup.get("runtime")))
    config = {
        "model": run.model or None,
        "max_turns": run.setup.get("max_steps"),
        "runtime": runtime and {"type": runtime},
    }
    trace = {
        "id": name[32:],
        "task": task,
        "agent": {"config": present(config)},
        "nodes": [_node(index, message, step) for index, (message, step) in enumerate(chat)],
        "calls": [_call(index, step) for index, (_, step) in enumerate(chat) if step],
        # Verifiers sums score times weight, so the total is the audited score.
        "rewards": {
            kind: {"score": score, "weight": float(kind == "audited")}
            for kind, score in episode.scores.items()
            if score is not None
        },
        "info": {KEY: block_of(episode)},
        "stop_condition": trajectory.stop_reason or None,
        "is_completed": True,
        "ok": ok,
        "errors": errors,
    }
    return {
        "id": name[:32],
        "env": {"id": run.name},
        "task": task,
        "ok": ok,
        "errors": errors,
        "traces": [trace],
    }


def _node(index: int, message: Row, step: Step | None) -> Row:
    if "tool_calls" in message:
        message["tool_calls"] = [{"id": call["id"], **call["function"]} for call in message["tool_calls"]]
    started = step.started_at if step else None
    return present(
        {
            "parent": index - 1 if index else None,
            "message": message,
            "sampled": bool(step),
            "timestamp": started,
        }
    )


def _call(index: int, step: Step) -> Row:
    used = step.usage
    if not used or used.input_tokens is None or used.output_tokens is None:
        return {"node": index}
    return {
        "node": index,
        "usage": {"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens},
    }
