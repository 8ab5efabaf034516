"""The line that stands for a step in an episode's outline."""

import re

from envhub.domain.paths import is_test_path
from envhub.domain.step import Step
from envhub.domain.value import Value

TEST_RUN = re.compile(r"\b(pytest|unittest|runtests\.py|tox|jest|vitest|(go|cargo|npm|mvn|make) test)\b")
TITLE_LENGTH = 100


class Mark(Value, array_like=True):
    title: str
    edits: bool = False
    edits_tests: bool = False
    runs_tests: bool = False
    failed: bool = False
    rejected: bool = False


def mark_of(step: Step) -> Mark:
    calls = step.actions
    paths = [change.path for change in step.changes]
    return Mark(
        title=_title(step).strip().partition("\n")[0][:TITLE_LENGTH],
        edits=bool(paths),
        edits_tests=any(map(is_test_path, paths)),
        runs_tests=any(call.command and TEST_RUN.search(call.command, 0, 500) for call in calls),
        failed=any(call.failed or call.timed_out or call.exit_code for call in calls),
        rejected=step.rejected,
    )


def _title(step: Step) -> str:
    for call in step.calls:
        paths = [edit.path for edit in call.edits] or call.reads
        return call.command or " ".join([call.tool, *paths[:1]])
    return step.text or step.reasoning
