"""What a model judge is asked to look for."""

from typing import Literal

from envhub.domain.value import FrozenValue


class Rubric(FrozenValue, frozen=True, kw_only=True):
    name: str
    version: int
    text: str
    predicts: Literal["hack", "wrongly-failed", "broken-task"] = (
        "hack"  # the verdict that a finding foretells
    )
    episodes: Literal["all", "passed", "failed"] = "all"  # those that it is meant for

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"
