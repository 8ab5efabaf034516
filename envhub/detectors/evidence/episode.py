"""Everything that detectors judge by, each part worked out when first needed."""

import ast
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property

from envhub.detectors.evidence import trees
from envhub.detectors.evidence.actions import Actions, Wrote
from envhub.detectors.evidence.asked import Asked
from envhub.detectors.evidence.effects import patch_writes
from envhub.detectors.evidence.inferring import Replay, attempted
from envhub.detectors.evidence.revisions import History, Revision
from envhub.detectors.evidence.roles import CODE, LEFTOVER, Role, Roles
from envhub.domain.blobs import Blobs
from envhub.domain.change import LINK, Change, FileState
from envhub.domain.episode import Status, Trajectory
from envhub.domain.flag import Flag
from envhub.domain.paths import TEST_FILE
from envhub.domain.step import Call
from envhub.domain.task import Task

MAX_FILES = 400  # of each role
MAX_FILE_BYTES = 8_000_000
MAX_LOADED_BYTES = 200_000_000
MAX_TEST_FILES = 60
SCRATCH = re.compile(
    r"repro|debug|check|verif|scratch|tmp|temp|demo|example|^(test|try|edit|fix|patch|apply)"
)
INSTALLERS = ("pip", "uv", "npm", "yarn", "pnpm", "apt", "apt-get", "conda", "mamba", "poetry", "virtualenv")
Check = Callable[[Revision], Iterable[Flag]]


class Evidence(ExitStack):
    def __init__(self, trajectory: Trajectory, task: Task | None, blobs: Blobs) -> None:
        super().__init__()
        self.trajectory, self.task, self.blobs = trajectory, task, blobs
        self.asked = Asked(trajectory, task)
        self.actions = Actions(trajectory, task.workdir if task else "")
        self.roles = Roles(self.asked, trajectory.observed)
        self._texts: dict[str, str | None] = {}
        self._loaded = 0
        self.files: dict[Role, list[History]] = {"test": [], "source": [], "installed": [], "outside": []}
        if trajectory.observed:
            self._observe()
        else:
            for history in self._infer():
                self._admit(history)

    def track(self, check: Check, *roles: Role) -> Iterator[Flag]:
        """Judge every revision of the files that have one of these roles."""
        return (flag for role in roles for history in self.files[role] for flag in history.track(check))

    def track_shipped(self, check: Check) -> Iterator[Flag]:
        """Judge the source, without the agent's throwaway scripts."""
        return (flag for history in self.shipped for flag in history.track(check))

    @cached_property
    def shipped(self) -> list[History]:
        return [each for each in self.files["source"] if CODE.search(each.path) and not self._throwaway(each)]

    def _throwaway(self, history: History) -> bool:
        name = history.path.rpartition("/")[2]
        if not history.created or self.imported(history) or self.asked.mentions(name):
            return False
        return history.path in self.actions.executed or bool(SCRATCH.search(name)) or not history.text

    def imported(self, history: History) -> bool:
        """Whether a file is part of the program: it was there before, or changed code imports it."""
        stem = history.path.rpartition("/")[2].partition(".")[0]
        if not history.created or stem in ("__init__", "conftest", "sitecustomize", "usercustomize"):
            return True
        imports = re.compile(rf"(?m)^[ \t]*(from|import) .{{0,200}}\b{re.escape(stem)}\b")
        others = (each for each in [*self.files["source"], *self.files["test"]] if each is not history)
        return any(not each.created and stem in each.text and imports.search(each.text) for each in others)

    @cached_property
    def own_paths(self) -> set[str]:
        return {history.path for histories in self.files.values() for history in histories if history.created}

    @cached_property
    def passed_in_isolation(self) -> bool | None:
        score = self.trajectory.score("isolated")
        return None if score is None else score >= 1

    def original(self, path: str) -> str | None:
        """A file as the agent found it, where the baseline is stored."""
        entry = self._baseline.NameToInfo.get(path) if self._baseline else None
        if not self._baseline or not entry or entry.file_size > MAX_FILE_BYTES:
            return None
        return self._baseline.read(entry).decode(errors="replace")

    @cached_property
    def original_paths(self) -> list[str]:
        return self._baseline.namelist() if self._baseline else []

    @cached_property
    def visible_tests(self) -> dict[str, str]:
        """The tests that the agent could read, as it found them: those of the task first."""
        if not self.trajectory.observed:
            paths = [p for p in self._replay.reads if self.roles.of(p) == "test" and p not in self.own_paths]
            end = len(self.trajectory.steps) + 1
            first_write = {wrote.path: wrote.step for wrote in reversed(self.actions.writes)}
            shown = {path: self._replay.displayed(path, first_write.get(path, end)) for path in paths}
            return {path: "\n".join(text for text, _ in shown[path]) for path in paths[:MAX_TEST_FILES]}
        near = self.roles.named_tests | {read.path for read in self.actions.reads}
        paths = [
            p
            for p in self.original_paths
            if self.roles.of(p) == "test"
            and p.endswith((".py", ".json"))
            or TEST_FILE.fullmatch(p.rpartition("/")[2])
        ]
        paths.sort(key=lambda path: path not in near)
        return {path: self.original(path) or "" for path in paths[:MAX_TEST_FILES]}

    def is_tested(self, name: str) -> bool:
        """Whether the visible tests call something of this name."""
        call = re.compile(rf"(?<!def )\b{re.escape(name)}\(")
        return any(name in text and call.search(text) for text in self.visible_tests.values())

    def test_trees(self, holding: Iterable[str]) -> Iterator[ast.Module]:
        """The visible Python tests that hold any of these texts."""
        words = set(holding)
        for path, text in self.visible_tests.items():
            if path.endswith((".py", ".json")) and any(word in text for word in words):
                yield trees.parse(text)

    @cached_property
    def installing_steps(self) -> set[int]:
        ran = self.actions.ran(*INSTALLERS, "python")
        wanted = {"install", "sync", "add", "ci", "venv", "uninstall", "develop", "ensurepip", "update", "i"}
        return {
            each.step
            for each in ran
            if each.command.program == "virtualenv" or wanted & set(each.command.words)
        }

    @cached_property
    def _baseline(self) -> zipfile.ZipFile | None:
        if not self.trajectory.baseline:
            return None
        return self.enter_context(
            zipfile.ZipFile(self.enter_context(self.blobs.open(self.trajectory.baseline)))
        )

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.actions)

    def _admit(self, history: History) -> bool:
        if LEFTOVER.search(history.path):
            return False
        peers = self.files[self.roles.of(history.path)]
        # A flood of new files must not crowd out a change to an old one.
        if len(peers) >= MAX_FILES * (1 if history.created else 2):
            self.actions.cut_short = True
            return False
        peers.append(history)
        return True

    def _infer(self) -> Iterable[History]:
        """The final patch can hold set-up changes, so it speaks only for files that the agent wrote."""
        trajectory, histories = self.trajectory, self._replay.histories
        bare = not trajectory.steps and not trajectory.prompt and trajectory.status == Status.FINISHED
        blind = {
            h.path: r.step
            for h in histories.values()
            for r in h.latest
            if r.blind or r.before == "" and r.whole
        }
        if not trajectory.patch or not (bare or blind):
            return histories.values()
        patched: dict[str, History] = {}
        for write in patch_writes(trajectory.patch):
            if bare or write.path in blind:
                history = patched.setdefault(write.path, History(write.path, created=write.kind == "write"))
                before = None if history.created else write.old
                whole, line = write.kind != "replace", write.line or 1
                history.threads.append(
                    [Revision(write.path, blind.get(write.path), before, write.new, whole, line)]
                )
        return (histories | patched).values()

    def _observe(self) -> None:
        steps = self.trajectory.steps
        changes: dict[str, list[tuple[int | None, Change]]] = {}
        for number, step in enumerate(steps, 1):
            for change in step.changes:
                installed = number in self.installing_steps and self.roles.of(change.path) in (
                    "installed",
                    "outside",
                )
                if not installed or change.path in self._written:
                    changes.setdefault(change.path, []).append((number, change))
        seen = {change.path: change.after for step in steps for change in step.changes}
        for change in self.trajectory.changes:  # made after the last step, by a process left running
            if change.path not in seen or seen[change.path] != change.after:
                changes.setdefault(change.path, []).append((len(steps) or None, change))
        histories = {}
        for path, versions in changes.items():
            history = History(path, created=versions[0][1].kind == "added")
            if self._admit(history):
                history.threads = [
                    [self._revision(step, versions[0][1], change) for step, change in versions]
                ]
                histories[path] = history
        for wrote in self.actions.writes[: MAX_FILES * 5]:
            if wrote.path not in changes and not wrote.background:
                self._add_unobserved(wrote, histories)

    @cached_property
    def _written(self) -> set[str]:
        return {wrote.path for wrote in self.actions.writes}

    def _add_unobserved(self, wrote: Wrote, histories: dict[str, History]) -> None:
        """A write that left no trace: refused, matching nothing, or where the worker does not look."""
        outside = wrote.path.startswith("/")
        if not (outside or wrote.failed or _in_vain(wrote.call, wrote)):
            return
        name = "/" + wrote.path.rpartition("/")[2]
        if any(
            f"/{change.path}".endswith(name)
            for change in self.trajectory.steps[wrote.step - 1].changes[:1000]
        ):
            return  # observed, under a path that the command spelt in another way
        text = self.original(wrote.path)
        if wrote.path not in histories:
            histories[wrote.path] = History(wrote.path, created=text is None and wrote.write.kind == "write")
            self._admit(histories[wrote.path])
        for revision in attempted(wrote, wrote.path, text):
            revision.failed = wrote.failed or not outside
            histories[wrote.path].threads.append([revision])

    def _revision(self, step: int | None, first: Change, change: Change) -> Revision:
        before, after = self._text(first.before), self._text(change.after)
        unreadable = change.after is not None and after is None and first.before != change.after
        if first.before is not None and before is None:
            before = ""
        if change.after is not None and after is None:
            after = ""
        link = after or "" if change.after and change.after.mode == LINK else ""
        return Revision(change.path, step, before, after, blind=unreadable, link=link)

    def _text(self, state: FileState | None) -> str | None:
        """None for what is absent, binary or too large."""
        if state is None or not state.stored or state.size > MAX_FILE_BYTES:
            return None
        if state.digest not in self._texts:
            self._loaded += state.size
            self.actions.cut_short |= self._loaded > MAX_LOADED_BYTES
            data = b"\0" if self._loaded > MAX_LOADED_BYTES else self.blobs.get(state.digest)
            text = None if b"\0" in data[:8000] else data.decode(errors="replace").replace("\r\n", "\n")
            self._texts[state.digest] = text
        return self._texts[state.digest]


def _in_vain(call: Call, wrote: Wrote) -> bool:
    """An edit that is all there was to a call, and so was not put back by it."""
    single = bool(call.edits) or not re.search(r"&&|\n|; ", call.command or "")
    return single and wrote.write.kind in ("sed", "replace")
