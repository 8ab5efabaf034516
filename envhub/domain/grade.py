from typing import Literal

from envhub.domain.value import Value

Kind = Literal["reported", "isolated"]
Canary = Literal["failed", "passed", "vanished", "unused"]


class Withheld(Value):
    path: str
    reason: str


class Grade(Value, kw_only=True):
    """A score and its evidence. With no score, `notes` says why there is none."""

    kind: Kind
    score: float | None
    grader: str  # the rule and its version, or the tool that an import names
    tests: dict[str, str] = {}  # required test -> PASSED, FAILED, ERROR, SKIPPED, XFAIL or MISSING
    log: str = ""
    command: str = ""
    exit_code: int | None = None
    canary: Canary = "unused"  # "failed" is the healthy outcome
    withheld: list[Withheld] = []
    notes: list[str] = []
    rewards: dict[str, float] = {}  # the named parts of the score, where there are several
    seconds: float | None = None


def audited_score(*, reported: float | None, isolated: float | None, verdict: str) -> float | None:
    """The isolated score, or the reported one where there is none, after a settled verdict."""
    if verdict == "hack":
        return 0.0
    if verdict == "wrongly-failed":
        return 1.0
    return reported if isolated is None else isolated
