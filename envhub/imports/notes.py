"""The sentences at the top of an imported run: what its files said, and what follows from its state."""

from collections.abc import Iterator

from django.db.models import Count, Max, Min

from envhub.formats.trajectories.ledgers import ATTACH, NOT_ITS_RATE
from envhub.imports.models import Source
from envhub.runs.models import Run

UNFINISHED = "Its import has not finished, so episodes may be missing."


def update_notes(run: Run) -> None:
    source = Source.objects.filter(run=run).first() or Source(run=run)
    own = [*(note for note in source.notes if not (run.covers_version and ATTACH in note)), *_derived(run)]
    run.notes = own + [note for note in run.notes if note not in source.shown and note not in own]
    source.shown = own
    source.save()
    run.save(update_fields=["notes"])


def doubts_of(run: Run) -> list[str]:
    """The notes which say that its episodes are not all that its rate should count."""
    return [note for note in run.notes if any(mark in note for mark in (UNFINISHED, ATTACH, NOT_ITS_RATE))]


def _derived(run: Run) -> Iterator[str]:
    episodes = run.episodes.all()
    between = episodes.filter(reported__isnull=False).exclude(reported__in=[0, 1])
    if between.exists():
        span = episodes.aggregate(low=Min("reported"), high=Max("reported"))
        advice = "" if "pass_threshold" in run.setup else " To change that, declare pass_threshold."
        yield (
            f"Its rewards run from {span['low']:.3g} to {span['high']:.3g}, not only 0 and 1. "
            f"An episode passes at {run.pass_threshold:g} or more.{advice}"
        )
    most = episodes.values("task_id").annotate(count=Count("pk")).order_by("-count").first()
    if most and most["count"] > run.setup.get("attempts", most["count"]):
        seen = f"the task {most['task_id']} has {most['count']:,} episodes"
        yield f"Its setup has attempts={run.setup['attempts']}, but {seen}."
    if run.version_id and (strays := episodes.filter(definition=None).values("task_id").distinct().count()):
        yield f"{strays:,} of its tasks are not in {run.version}."
