"""Flags to rows and back."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from envhub.domain import flag as domain
from envhub.domain.value import storable
from envhub.runs.models import Episode, Flag

TEXTS = {
    "kind": 40,
    "severity": 10,
    "evidence": 4000,
    "path": 1000,
    "excerpt": 4000,
    "detector": 100,
    "version": 40,
}


def flag_row(flag: domain.Flag, *, episode_id: int, source: str) -> Flag:
    first, last = flag.lines or (None, None)
    return Flag(
        episode_id=episode_id,
        source=source,
        step=flag.step,
        first_line=first,
        last_line=last,
        attempt=flag.attempt,
        **{name: storable(getattr(flag, name)[:length]) for name, length in TEXTS.items()},
    )


def load_flag(row: Flag) -> domain.Flag:
    lines = None if row.first_line is None else (row.first_line, row.last_line or row.first_line)
    texts = {name: getattr(row, name) for name in TEXTS}
    return domain.Flag(step=row.step, lines=lines, attempt=row.attempt, **texts)


def replace_flags(*, episode: Episode, flags: list[domain.Flag], source: str, detector: str = "") -> None:
    """Make `flags` the source's findings, or one detector's. Follow it with `scores.refresh`.

    A finding that was there before keeps its row, and so whatever reviewers decided of it. One that is
    no longer found is retired, never deleted.
    """
    rows = episode.flags.filter(source=source, **({"detector": detector} if detector else {}))
    known = defaultdict(list)
    for row in rows.order_by("pk"):
        known[_identity(row)].append(row)
    for flag in flags:
        row = flag_row(flag, episode_id=episode.pk, source=source)
        if twins := known[_identity(row)]:
            old = twins.pop(0)
            row.pk, row.state, row.created_at = old.pk, old.state, old.created_at
        elif episode.verdict == "honest":
            row.state = Flag.State.CLOSED
        row.save()
    Flag.objects.filter(pk__in=[row.pk for rest in known.values() for row in rest]).update(retired=True)


def flag_columns(rows: Iterable[Flag]) -> dict[str, Any]:
    """What an episode's summary says of its flags."""
    standing = [row for row in rows if row.stands]
    kinds = sorted({row.kind for row in standing})
    return {
        "severity": max((domain.RANKS[row.severity] for row in standing), default=0),
        "open_severity": max(
            (domain.RANKS[row.severity] for row in standing if row.state == "open"), default=0
        ),
        "flag_kinds": f" {' '.join(kinds)} "[:500] if kinds else "",
    }


def _identity(row: Flag) -> tuple[str, int | None, str]:
    return row.kind, row.step, row.path
