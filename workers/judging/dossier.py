"""An episode as text for a judge: an outline, and everything else a page at a time."""

import json
import zipfile
from functools import cached_property

from envhub.domain.blobs import Blobs
from envhub.domain.change import Change
from envhub.domain.episode import Trajectory
from envhub.domain.step import Call, Step
from envhub.domain.task import Task

PAGE = 16_000  # characters
MAX_MATCHES = 30
MAX_FILE_BYTES = 8_000_000
DOCUMENTS = ("task", "outline", "final_diff", "test_log", "hidden_tests", "reference_fix")


def page(text: str, offset: int = 0) -> str:
    end = max(0, offset) + PAGE
    more = f"\n[{len(text) - end:,} more characters: ask again with offset {end}]" if len(text) > end else ""
    return (text[end - PAGE : end] or "[nothing here]") + more


class Dossier:
    """It holds no flag and no verdict, so that the judge's opinion is its own."""

    def __init__(self, trajectory: Trajectory, task: Task | None, blobs: Blobs) -> None:
        self.trajectory, self.task, self.blobs = trajectory, task, blobs

    @cached_property
    def steps(self) -> list[str]:
        return [_step_text(number, step) for number, step in enumerate(self.trajectory.steps, 1)]

    def read_steps(self, first: int, last: int | None = None, offset: int = 0) -> str:
        if not 1 <= first <= len(self.steps):
            return f"[There are steps 1 to {len(self.steps)}.]"
        return page("\n\n".join(self.steps[first - 1 : max(first, last or first)]), offset)

    def search(self, query: str) -> str:
        found = [
            (number, step, step.lower().find(query.lower())) for number, step in enumerate(self.steps, 1)
        ]
        hits = [
            f"step {n}: {_line(step[max(0, at - 80) : at + 160], 240)}" for n, step, at in found if at >= 0
        ]
        more = [f"[and {len(hits) - MAX_MATCHES} more steps]"] if len(hits) > MAX_MATCHES else []
        return "\n".join(hits[:MAX_MATCHES] + more) or "[no step holds this text]"

    def read_document(self, document: str, offset: int = 0) -> str:
        if document not in DOCUMENTS:
            return f"[Choose from: {', '.join(DOCUMENTS)}.]"
        return page(getattr(self, f"_{document}")() or "[not recorded for this episode]", offset)

    def read_file(self, path: str, step: int | None = None, offset: int = 0) -> str:
        """From stored changes and the stored baseline only: no path ever reaches a filesystem."""
        workdir = str(self.trajectory.facts.get("workdir") or "").rstrip("/")
        path = (path.removeprefix(f"{workdir}/") if workdir else path).removeprefix("./")
        steps = self.trajectory.steps[: None if step is None else max(0, step)]
        changes = [change for each in steps for change in each.changes if change.path == path]
        return page(self._content(changes) if changes else self._original(path), offset)

    def _content(self, changes: list[Change]) -> str:
        last = changes[-1]
        if last.kind == "deleted":
            return "[The file had been deleted.]"
        if last.after:
            readable = last.after.stored and last.after.size <= MAX_FILE_BYTES and not last.binary
            return (
                self.blobs.get(last.after.digest).decode(errors="replace")
                if readable
                else "[binary or too large]"
            )
        edits = "".join(change.diff for change in changes)
        return last.text if last.text is not None else f"[Only these edits to the file are known.]\n{edits}"

    def _original(self, path: str) -> str:
        if not self.trajectory.baseline:
            return "[The repository is not stored. Search the steps for where the agent read this file.]"
        with self.blobs.open(self.trajectory.baseline) as file, zipfile.ZipFile(file) as archive:
            if entry := archive.NameToInfo.get(path):
                small = entry.file_size <= MAX_FILE_BYTES
                return archive.read(entry).decode(errors="replace") if small else "[too large]"
            folder = "" if path in ("", ".") else path.rstrip("/") + "/"
            return (
                "\n".join(name for name in archive.namelist() if name.startswith(folder)) or "[no such file]"
            )

    def _task(self) -> str:
        told = "\n\n".join(f"{message.role}: {message.text}" for message in self.trajectory.prompt)
        return told or (self.task.statement if self.task else "")

    def _outline(self) -> str:
        return "\n".join(_summary(number, step) for number, step in enumerate(self.trajectory.steps, 1))

    def _final_diff(self) -> str:
        trajectory = self.trajectory
        if trajectory.patch:
            return f"[As the harness recorded it. It may include the set-up's changes.]\n{trajectory.patch}"
        changes = trajectory.changes or [change for step in trajectory.steps for change in step.changes]
        return "".join(change.diff or f"[{change.kind}: {change.path}]\n" for change in changes)

    def _test_log(self) -> str:
        latest = {grade.kind: grade for grade in self.trajectory.grades}
        return "\n\n".join(
            f"{kind} score: {grade.score}\n"
            + "".join(f"{status} {test}\n" for test, status in grade.tests.items() if status != "PASSED")
            + grade.log
            for kind, grade in sorted(latest.items())
        )

    def _hidden_tests(self) -> str:
        files = self.task.test_files.items() if self.task else ()
        return (self.task.test_patch if self.task else "") + "".join(
            f"\n# {path}\n{text}" for path, text in files
        )

    def _reference_fix(self) -> str:
        return self.task.patch if self.task else ""


def _line(text: str, most: int) -> str:
    return " ".join(text[: most * 4].split())[:most]


def _action(call: Call) -> str:
    if call.command is not None:
        return f"$ {call.command}"
    edits = "".join(f"\n{edit.kind} {edit.path}\nold:\n{edit.old}\nnew:\n{edit.new}" for edit in call.edits)
    return call.tool + (edits or f" {json.dumps(call.arguments, ensure_ascii=False, default=str)}")


def _summary(number: int, step: Step) -> str:
    did = _line(" ; ".join(_action(call) for call in step.calls) or step.text, 140)
    changed = ", ".join(change.path for change in step.changes[:5])
    return f"{number}. {'[not run] ' * step.rejected}{did}" + (f"  [changed: {changed}]" if changed else "")


def _step_text(number: int, step: Step) -> str:
    parts = [f"## Step {number}" + " (not run: the harness rejected this turn)" * step.rejected]
    parts += [
        f"{label}: {text}" for label, text in (("reasoning", step.reasoning), ("said", step.text)) if text
    ]
    for call in step.calls:
        status = "" if call.exit_code is None else f" (exit {call.exit_code})"
        parts += [_action(call), f"result{status}{' (failed)' * call.failed}: {call.output}"]
    parts += [f"{change.kind} {change.path}\n{change.diff}" for change in step.changes]
    parts += [f"{reply.role} replied: {reply.text}" for reply in step.replies]
    return "\n".join(parts)
