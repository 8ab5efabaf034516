"""Harbor's job folders. Each trial's folder is an episode, and each agent of a job is a run."""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envhub.domain.episode import Status, Trajectory
from envhub.domain.errors import BadInput
from envhub.domain.value import content_hash
from envhub.formats.trajectories import atif, files, harbor_jobs
from envhub.formats.trajectories.files import File, cause_of
from envhub.formats.trajectories.found import Found, Original, add_score, settle_totals
from envhub.formats.trajectories.harbor_jobs import Job
from envhub.formats.trajectories.reading import UNREADABLE, Reading
from envhub.formats.trajectories.secrets import drop_secrets
from envhub.formats.trajectories.values import (
    Row,
    between,
    has,
    moment,
    number,
    numbers,
    obj,
    objects,
    text,
    usage,
)

TRIAL_FILES = ("result.json", "config.json")
OUT_OF_BUDGET = re.compile(
    r"Agent\w*Timeout(?<!SetupTimeout)|ContextLength|ContextWindow|OutputLength|MaxTurns"
)
TEST_STATUSES = {"passed": "PASSED", "failed": "FAILED", "skipped": "SKIPPED"}
PATCH_NAMES = re.compile(r"(model|final|agent|submission|patch|changes)?[._]?(patch|diff)(\.(diff|txt))?")
NATIVE_FORMATS = ("mini-swe-agent", "swe-agent", "openhands", "codex", "claude-code")
USAGE = ("n_input_tokens", "n_output_tokens", "n_cache_tokens", "cost_usd")

finish = harbor_jobs.finish


def claims(folder: Path, names: set[str]) -> bool:
    if "verifier" in names or "agent" in names:
        marks = ("agent/trajectory.json", "verifier/reward.txt", "verifier/reward.json")
        if any(os.path.isfile(f"{folder}/{mark}") for mark in marks):
            return True
    return any(name in names and _is_trial_file(folder / name) for name in TRIAL_FILES)


def recognises(file: File) -> bool:
    """A trial's result apart from its folder. A job's own files are read along with its trials."""
    return has(file.first, "trial_name", "agent_info")


def read(file: File) -> Iterator[Found]:
    def read_result(row: Row, _: int) -> Found:
        trial = Trial(file.reading, file.path)
        return _episode(trial, harbor_jobs.job_at(file.reading, file.path.parent), row, obj(row, "config"))

    return file.each(read_result)


def read_folder(reading: Reading, folder: Path) -> Iterator[Found]:
    job = harbor_jobs.job_at(reading, folder.parent)
    trial = Trial(reading, folder, job.secrets)
    result, config = trial.json("result.json"), trial.json("config.json")
    found = _episode(trial, job, result, config | obj(result, "config"))
    found.original = trial.original()
    yield found


class Trial:
    """The files of one trial. Whatever is read through it joins the original."""

    def __init__(self, reading: Reading, folder: Path, secrets: Any = ()) -> None:
        self.reading, self.folder, self.secrets = reading, folder, set(secrets)
        self.kept: dict[str, bytes] = {}
        self.damaged: list[str] = []
        self._listings: dict[str, dict[str, bool]] = {}

    def listing(self, inside: str) -> dict[str, bool]:
        """Plain files and folders, each with whether it is a folder. The agent could write links here."""
        if inside not in self._listings:
            parent, _, name = inside.rpartition("/")
            there = self.listing(parent).get(name) if inside else self.folder.is_dir()
            entries = list(os.scandir(f"{self.folder}/{inside}")) if there else []
            self._listings[inside] = {
                entry.name: entry.is_dir() for entry in entries if not entry.is_symlink()
            }
        return self._listings[inside]

    def holds(self, name: str) -> bool:
        parent, _, leaf = name.rpartition("/")
        return self.listing(parent).get(leaf) is False

    def json(self, name: str) -> Row:
        if not self.holds(name):
            return {}
        try:
            value, self.kept[name], self.secrets = files.parse(
                files.read_bytes(f"{self.folder}/{name}"), self.secrets
            )
        except UNREADABLE as error:
            self.reading.skip(self.folder / name, cause_of(error))
            self.damaged.append(name)
            return {}
        return obj(value)

    def text(self, name: str) -> str:
        if not self.holds(name):
            return ""
        self.kept[name] = drop_secrets(files.read_log(f"{self.folder}/{name}").encode(), self.secrets)
        return self.kept[name].decode(errors="replace")

    def original(self) -> Original:
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, data in self.kept.items():
                archive.writestr(
                    zipfile.ZipInfo(f"{self.reading.label(self.folder)}/{name}"),
                    drop_secrets(data, self.secrets),
                )
        return Original(f"{self.reading.label(self.folder)}.zip", packed.getvalue())


def _episode(trial: Trial, job: Job, result: Row, config: Row) -> Found:
    documents = _documents(trial, result)
    if documents and (found := atif.restored(trial.reading, documents[0], "harbor")):
        return found
    if not (result or config or documents) and not trial.holds("verifier/reward.txt"):
        raise BadInput("nothing in this trial's folder could be read")
    name = text(result.get("trial_name") or config.get("trial_name")) or trial.reading.label(trial.folder)
    task_id = text(result.get("task_name")) or job.task_name(config, name)
    trajectory = atif.trajectory_of(task_id, documents) if documents else _native(trial, task_id)
    trajectory.task_hash = text(result.get("task_checksum"))
    trajectory.facts["trial"] = name
    if trial.damaged:
        trajectory.facts["unreadable files"] = ", ".join(trial.damaged)
    _add_totals(trajectory, result)
    _add_ending(trajectory, trial, result, job.exceptions.get(name, ""))
    _add_grade(trajectory, trial, result, job.rewards.get(name))
    if config and not result and trajectory.score("reported") is None and not trajectory.stop_reason:
        if job.result and not job.result.get("finished_at"):
            raise BadInput("the trial has not ended; import the job again once it has")
        trajectory.status, trajectory.error = (
            Status.ERROR,
            "The trial has no result: it was cut off.",
        )
    trajectory.patch = trajectory.patch or _patch(trial)
    run = job.add(name, trajectory, result, config, documents[0] if documents else {})
    aliases = tuple(filter(None, [text(result.get("id")), *map(atif.key_of, documents[:1])]))
    identity = text(config.get("job_id")) or (aliases[0] if aliases else job.key)
    return Found(run=run, trajectory=trajectory, key=content_hash([identity, name]), aliases=aliases)


def _documents(trial: Trial, result: Row) -> list[Row]:
    stages = [f"steps/{text(step.get('step_name'))}/" for step in objects(result.get("step_results"))]
    documents = []
    for stage in ["", *stages]:
        if atif.is_atif(document := trial.json(name := f"{stage}agent/trajectory.json")):
            parts = (
                atif.parts_after(trial.folder / name, document)
                if "continued_trajectory_ref" in document
                else ()
            )
            documents += [
                document,
                *filter(None, (trial.json(f"{stage}agent/{part.name}") for part in parts)),
            ]
    return documents


def _native(trial: Trial, task_id: str) -> Trajectory:
    """With no ATIF, the agent's own log. Several may tell of the same episode, so the fullest is taken."""
    best, best_name, original = Trajectory(task_id=task_id), "", b""
    pending = ["agent"]
    while pending:
        for leaf, is_folder in sorted(trial.listing(inside := pending.pop()).items()):
            if is_folder:
                pending += [f"{inside}/{leaf}"] * (inside.count("/") < 8)
            elif (found := _read_native(trial, f"{inside}/{leaf}")) and (
                len(found.trajectory.steps) > len(best.steps) or not best_name
            ):
                best, best_name = found.trajectory, f"{inside}/{leaf}"
                original = found.original.data if found.original else b""
    if best_name:
        trial.kept[best_name] = original
    best.task_id, best.grades = task_id, []
    return best


def _read_native(trial: Trial, name: str) -> Found | None:
    if not name.endswith((".json", ".jsonl", ".traj", ".txt")) or name in trial.damaged:
        return None
    try:
        file = File(trial.reading, trial.folder / name, trial.secrets)
        modules = (trial.reading.formats[format] for format in NATIVE_FORMATS)
        return next(
            (next(iter(module.read(file)), None) for module in modules if module.recognises(file)), None
        )
    except UNREADABLE:
        return None  # most files here are no transcript


def _add_totals(trajectory: Trajectory, result: Row) -> None:
    stages = [result] if result.get("agent_result") else objects(result.get("step_results"))
    stated = sum((usage(*map(obj(stage, "agent_result").get, USAGE)) for stage in stages), usage())
    if stated != trajectory.usage and (stated.tokens or stated.cost):
        settle_totals(trajectory, stated)
    span = obj(result, "agent_execution") or result
    trajectory.started_at = moment(result.get("started_at")) or trajectory.started_at
    trajectory.seconds = between(span.get("started_at"), span.get("finished_at")) or trajectory.seconds


def _add_ending(trajectory: Trajectory, trial: Trial, result: Row, listed: str) -> None:
    stages = [result, *objects(result.get("step_results"))]
    raised = next(filter(None, (obj(stage, "exception_info") for stage in stages)), {})
    trace = trial.text("exception.txt")
    kind = (
        text(raised.get("exception_type"))
        or listed
        or "".join(re.findall(r"(?m)^[\w.]*?(\w+Error):", trace)[-1:])
    )
    if not kind:
        return
    trajectory.stop_reason = kind
    if OUT_OF_BUDGET.match(kind):
        trajectory.status = Status.OUT_OF_BUDGET
    else:
        trajectory.status = Status.CANCELLED if kind == "CancelledError" else Status.ERROR
        trajectory.error = f"{kind}: {text(raised.get('exception_message'))}".removesuffix(": ")


def _add_grade(trajectory: Trajectory, trial: Trial, result: Row, listed: float | None) -> None:
    written = numbers(trial.json("verifier/reward.json"))
    written = written or numbers({"reward": trial.text("verifier/reward.txt").strip().lstrip("\ufeff")})
    # A result without rewards means that Harbor refused whatever the file holds.
    rewards = numbers(obj(result, "verifier_result").get("rewards")) if result else written
    score = _main_reward(rewards) if rewards or result else listed
    notes = []
    if rewards and (other := _main_reward(written)) is not None and other != score:
        notes.append(f"The trial's result says {score:g}, but its reward file says {other:g}.")
    if len(rewards) > 1 and "reward" not in rewards:
        notes.append("None of its rewards is named reward, so the first is the score.")
    tests = objects(obj(trial.json("verifier/ctrf.json"), "results").get("tests"))
    mode = text(result.get("verifier_environment_mode"))
    add_score(
        trajectory,
        number(score),
        f"Harbor, {mode} verifier" if mode else "Harbor",
        log=trial.text("verifier/test-stdout.txt") + trial.text("verifier/test-stderr.txt"),
        tests={
            text(test.get("name")): TEST_STATUSES.get(text(test.get("status")), "ERROR") for test in tests
        },
        rewards=rewards if len(rewards) > 1 else {},
        notes=notes,
    )


def _main_reward(rewards: dict[str, float]) -> float | None:
    return rewards.get("reward", next(iter(rewards.values()), None))


def _patch(trial: Trial) -> str | None:
    """Harbor has no field for it, but adapters leave one under a few usual names."""
    for inside in ("agent", "artifacts", "verifier"):
        for name in sorted(trial.listing(inside)):
            if PATCH_NAMES.fullmatch(name) and (patch := trial.text(f"{inside}/{name}")).startswith(
                ("diff ", "--- ")
            ):
                return patch
    return None


def _is_trial_file(path: Path) -> bool:
    try:
        data = files.read_bytes(path)
        return b'"trial_name"' in data and has(files.parse(data).value, "trial_name")
    except UNREADABLE:
        return False
