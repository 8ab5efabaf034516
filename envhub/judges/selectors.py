"""Judgings as pages, the API and the CLI give them, and each judge's record against reviewers."""

from collections import Counter, defaultdict
from typing import Any

from django.db.models import Count

from envhub.judges.models import Judging, Opinion
from envhub.runs.models import Run
from envhub.stats.rates import wilson

DECIDED = (Opinion.Outcome.FOUND, Opinion.Outcome.CLEAR, Opinion.Outcome.UNSUPPORTED)


def describe_judging(judging: Judging) -> dict[str, Any]:
    counts = dict(judging.opinions.order_by().values_list("outcome").annotate(Count("pk")))
    return {
        "id": judging.pk,
        "url": judging.get_absolute_url(),
        "state": judging.job.state if judging.job else "done",
        "rubric": f"{judging.rubric_name}@{judging.rubric_version}",
        "model": judging.model,
        "endpoint": judging.endpoint,
        "judged": sum(counts.values()),
        **{outcome: counts.get(outcome, 0) for outcome in Opinion.Outcome.values},
        "cost": judging.cost,
        "max_cost": judging.max_cost,
        "capped": judging.capped,
    }


def agreement(run: Run | None = None) -> list[dict[str, Any]]:
    """For each rubric version and model, its latest opinions against settled verdicts."""
    judgings = {each.pk: each for each in (run.judgings.all() if run else Judging.objects.all())}
    opinions = Opinion.objects.filter(outcome__in=DECIDED).exclude(episode__verdict="")
    rows = (opinions.filter(judging__run=run) if run else opinions).order_by("pk")
    latest: dict[tuple[str, str], dict[int, tuple[bool, bool]]] = defaultdict(dict)
    for pk, episode, outcome, verdict in rows.values_list(
        "judging", "episode", "outcome", "episode__verdict"
    ):
        if judging := judgings.get(pk):
            rubric = judging.load_rubric()
            latest[str(rubric), judging.model][episode] = (outcome == "found", verdict == rubric.predicts)
    return [_record(*judge, Counter(pairs.values())) for judge, pairs in sorted(latest.items())]


def _record(rubric: str, model: str, pairs: Counter[tuple[bool, bool]]) -> dict[str, Any]:
    right, false_alarms, missed = pairs[True, True], pairs[True, False], pairs[False, True]
    return {
        "rubric": rubric,
        "model": model,
        "reviewed": pairs.total(),
        "confirmed": right,
        "false_alarms": false_alarms,
        "missed": missed,
        "precision": _share(right, right + false_alarms),
        "recall": _share(right, right + missed),
    }


def _share(count: int, total: int) -> dict[str, Any] | None:
    return {"value": count / total, "interval": list(wilson(count / total, total))} if total else None
