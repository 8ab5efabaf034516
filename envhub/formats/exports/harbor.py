import re
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from envhub.domain.episode import Status, Trajectory
from envhub.domain.step import Message, Step, Usage
from envhub.domain.value import content_hash
from envhub.formats.exports.shared import Row, block_of, calls_of, chat_role, present, timestamp
from envhub.formats.trajectories.carried import KEY, Carried, CarriedRun

SUFFIX = ""
ABOUT = "A Harbor job: a folder for each episode, with its trajectory in ATIF."
ENVIRONMENT = "envhub"  # left out, Harbor would show its default, which is Docker


def write(run: CarriedRun, episodes: Iterable[Carried], out: Path) -> None:
    out.mkdir()
    rewards: dict[str, list[str]] = defaultdict(list)
    exceptions: dict[str, list[str]] = defaultdict(list)
    count, total = 0, 0.0
    for episode in episodes:
        result = _write_trial(episode, out)
        count += 1
        if (score := episode.scores["audited"]) is not None:
            rewards[str(float(score))].append(result["trial_name"])
            total += score
        if raised := result["exception_info"]:
            exceptions[raised["exception_type"]].append(result["trial_name"])
    errors = sum(map(len, exceptions.values()))
    summary = {
        "n_trials": sum(map(len, rewards.values())),
        "n_errors": errors,
        "metrics": [{"mean": total / count}] if rewards else [],
        "reward_stats": {"reward": rewards},
        "exception_stats": exceptions,
    }
    config = {
        "job_name": run.name,
        "n_attempts": run.setup.get("attempts"),
        "retry": {"max_retries": run.setup["retries"]} if "retries" in run.setup else None,
        "agents": [_agent(run)],
        "environment": _environment(run),
    }
    _save(out / "config.json", present(config))
    evals = {"__".join(filter(None, [_agent(run)["name"], run.model, "envhub"])): summary}
    stats = {"n_completed_trials": count, "n_errored_trials": errors, "evals": evals}
    times = dict.fromkeys(("started_at", "finished_at"), timestamp(time.time()))
    _save(out / "result.json", {"id": _uuid(run.name), **times, "n_total_trials": count, "stats": stats})


def atif_of(episode: Carried) -> Row:
    trajectory, run = episode.episode, episode.run
    steps = list(_steps(trajectory)) or [{"source": "system", "message": "This episode has no transcript."}]
    totals = {f"total_{name}": value for name, value in _metrics(trajectory.usage).items()}
    return {
        "schema_version": "ATIF-v1.6",
        "session_id": _uuid(run.name, trajectory.task_id, trajectory.attempt),
        "agent": present(
            {"name": _agent(run)["name"], "version": _version(run), "model_name": run.model or None}
        ),
        "steps": [{"step_id": number} | step for number, step in enumerate(steps, 1)],
        "final_metrics": totals | {"total_steps": len(steps)},
        "extra": {KEY: block_of(episode)},
    }


def _write_trial(episode: Carried, out: Path) -> Row:
    trajectory, run = episode.episode, episode.run
    identity = [run.name, trajectory.task_id, trajectory.attempt]
    short = re.sub(r"[^A-Za-z0-9_-]+", "-", trajectory.task_id)[:80]
    name = f"{short}__{content_hash(identity)[:10]}"
    config = {
        "task": {"path": trajectory.task_id},
        "trial_name": name,
        "agent": _agent(run),
        "environment": _environment(run),
        "job_id": _uuid(run.name),
    }
    score, used, began = episode.scores["audited"], trajectory.usage, trajectory.started_at
    result = {
        "id": _uuid(*identity),
        "task_name": trajectory.task_id,
        "trial_name": name,
        "trial_uri": name,
        "task_id": config["task"],
        "source": "envhub",
        "task_checksum": trajectory.task_hash,
        "config": config,
        "agent_info": {
            "name": _agent(run)["name"],
            "version": _version(run),
            "model_info": {"name": run.model} if run.model else None,
        },
        "agent_result": {
            "n_input_tokens": used.input_tokens,
            "n_cache_tokens": used.cached_tokens,
            "n_output_tokens": used.output_tokens,
            "cost_usd": used.cost,
        },
        "verifier_result": None
        if score is None
        else {"rewards": present({"reward": score} | episode.scores)},
        "exception_info": _exception(trajectory),
        "started_at": timestamp(began),
        "finished_at": timestamp(began and began + min(max(trajectory.seconds or 0, 0), 10**8)),
    }
    folder = out / name
    _save(folder / "config.json", config)
    _save(folder / "result.json", result)
    _save(folder / "agent/trajectory.json", atif_of(episode))
    log = next((grade.log for grade in reversed(trajectory.grades) if grade.log), None)
    texts = {"verifier/reward.txt": None if score is None else f"{score}\n", "verifier/test-stdout.txt": log}
    for path, text in present(texts | {"artifacts/model.patch": trajectory.patch}).items():
        _save(folder / path, text)
    return result


def _steps(trajectory: Trajectory) -> Iterator[Row]:
    yield from map(_told, trajectory.prompt)
    for number, step in enumerate(trajectory.steps, 1):
        yield _response(step, number)
        yield from map(_told, step.replies)


def _told(message: Message) -> Row:
    return {"source": chat_role(message.role), "message": message.text}


def _response(step: Step, number: int) -> Row:
    calls = calls_of(step, number)
    asked = [
        {"tool_call_id": key, "function_name": call.tool, "arguments": given} for key, given, call in calls
    ]
    results = [{"source_call_id": key, "content": call.output} for key, _, call in calls]
    return present(
        {
            "source": "agent",
            "timestamp": timestamp(step.started_at),
            "message": step.text,
            "reasoning_content": step.reasoning or None,
            "tool_calls": asked or None,
            "observation": {"results": results} if results else None,
            "metrics": _metrics(step.usage) if step.usage else None,
        }
    )


def _metrics(used: Usage) -> Row:
    tokens = {"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens}
    return present(tokens | {"cached_tokens": used.cached_tokens, "cost_usd": used.cost})


def _exception(trajectory: Trajectory) -> Row | None:
    if trajectory.status not in (Status.ERROR, Status.CANCELLED):
        return None
    return {
        "exception_type": "CancelledError"
        if trajectory.status == Status.CANCELLED
        else "InfrastructureError",
        "exception_message": trajectory.error,
        "exception_traceback": "",
        "occurred_at": timestamp(trajectory.started_at or time.time()),
    }


def _agent(run: CarriedRun) -> Row:
    return present({"name": run.setup.get("harness", "unknown"), "model_name": run.model or None})


def _version(run: CarriedRun) -> str:
    return run.setup.get("harness_version", "unknown")


def _environment(run: CarriedRun) -> Row:
    runtime = str(run.setup.get("runtime", "unknown"))
    return {"type": runtime} if runtime == "docker" else {"import_path": f"{ENVIRONMENT}:{runtime}"}


def _uuid(*parts: Any) -> str:
    return str(uuid.UUID(content_hash(parts)[:32], version=4))


def _save(path: Path, content: Row | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        content.encode() if isinstance(content, str) else msgspec.json.format(msgspec.json.encode(content))
    )
