"""What a user may see of the reviews, and what awaits them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.core.cache import cache
from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from envhub.accounts.models import User
from envhub.reviews import pools
from envhub.reviews.broken import reported_broken
from envhub.reviews.models import Comment, Reveal, State, Verdict
from envhub.runs.models import Episode, Flag, Run
from envhub.runs.selectors import describe_flag

FEW_RUNS = 100  # to name in a query


@dataclass
class Awaiting:
    flagged: int
    second_opinions: int
    disputes: int  # these two are counted for admins only
    broken_tasks: int
    runs: list[tuple[Run, int]]

    @property
    def total(self) -> int:
        return self.flagged + self.second_opinions + self.disputes + self.broken_tasks


def awaiting(user: User) -> Awaiting:
    if not user.is_reviewer:
        return Awaiting(0, 0, 0, 0, [])
    everything = Episode.objects.all()
    flagged, seconds = _flagged_by_run(), _by_run(pools.second_opinions(everything, user))
    counts = flagged + seconds
    runs = Run.objects.in_bulk(counts)
    return Awaiting(
        flagged=flagged.total(),
        second_opinions=seconds.total(),
        disputes=everything.filter(review_state=State.DISPUTED).count() if user.is_admin else 0,
        broken_tasks=len(reported_broken(everything)) if user.is_admin else 0,
        runs=[(runs[pk], count) for pk, count in counts.most_common() if pk in runs],
    )


def _flagged_by_run() -> Counter[int]:
    """A run is counted again only once it has changed, so that a large store costs no more than a small."""
    stamps = set(Run.objects.values_list("pk", "created_at", "revision"))
    kept = cache.get("flagged-by-run", {})
    if stale := stamps - kept.keys():
        episodes = Episode.objects.all()
        if len(stale) <= FEW_RUNS:
            episodes = episodes.filter(run__in=[stamp[0] for stamp in stale])
        counts = _by_run(pools.flagged(episodes))
        kept = {stamp: kept.get(stamp, counts[stamp[0]]) for stamp in stamps}
        cache.set("flagged-by-run", kept, 3600)
    return Counter({stamp[0]: kept[stamp] for stamp in sorted(stamps)})


def _by_run(episodes: QuerySet[Episode]) -> Counter[int]:
    return Counter(dict(episodes.order_by().values_list("run").annotate(Count("pk"))))


def hidden_from(user: User, episodes: Iterable[Episode], *, reading: bool = False) -> set[int]:
    """The episodes whose reviews this user must not see until they have given their own verdict.

    Lists hide what awaits a second review. While `reading` an episode, a verdict that one reviewer
    settled alone is hidden too, since the reader may yet give a second.
    """
    states = [*pools.UNDECIDED, *[State.SETTLED] * reading]
    if not user.is_reviewer:
        return set()
    if not isinstance(episodes, QuerySet) or episodes.query.is_sliced:
        candidates = [episode.pk for episode in episodes if episode.review_state in states]
        episodes = Episode.objects.filter(pk__in=candidates)
    verdicts = Verdict.objects.filter(episode=OuterRef("pk"))
    hidden = episodes.filter(
        ~Exists(verdicts.filter(Q(reviewer=user) | Q(ruling=True))),
        ~Exists(Reveal.objects.filter(episode=OuterRef("pk"), reviewer=user)),
        review_state__in=states,
    ).order_by()
    if reading:
        hidden = hidden.alias(authors=Count("verdicts__reviewer", distinct=True))
        hidden = hidden.exclude(review_state=State.SETTLED, authors__gt=1)
    return set(hidden.values_list("pk", flat=True))


def may_reveal(user: User, episode: Episode) -> bool:
    return user.is_admin or episode.review_state == State.SETTLED


@dataclass
class Review:
    """An episode's flags, verdicts and comments, as one user may see them."""

    hidden: bool
    flags: list[Flag]
    verdicts: list[Verdict]
    comments: list[Comment]


def review_of(user: User, episode: Episode) -> Review:
    hidden = bool(hidden_from(user, [episode], reading=True))
    verdicts = episode.verdicts.select_related("reviewer").order_by("pk")
    comments = episode.comments.select_related("author").order_by("pk")
    return Review(
        hidden=hidden,
        flags=_flags(user, episode, hidden=hidden),
        verdicts=list(verdicts) if episode.review_state and not hidden else [],
        comments=list(comments.filter(author=user) if hidden else comments),
    )


def visible_flags(user: User, episode: Episode) -> list[Flag]:
    hidden = bool(hidden_from(user, [episode], reading=True))
    return [flag for flag in _flags(user, episode, hidden=hidden) if flag.stands]


def _flags(user: User, episode: Episode, *, hidden: bool) -> list[Flag]:
    flags = sorted(episode.flags.select_related("author"), key=lambda flag: (flag.step or 0, flag.pk))
    if hidden:
        # A flag that was closed or dismissed would give the first reviewer's verdict away.
        flags = [flag for flag in flags if flag.author_id in (None, user.pk)]
        own = user.flagdecision_set.filter(flag__episode=episode).order_by("pk")
        states = dict(own.values_list("flag", "state"))
        for flag in flags:
            flag.state = states.get(flag.pk, Flag.State.OPEN)
    return [flag for flag in flags if not flag.retired or flag.state == Flag.State.CONFIRMED]


def describe_review(user: User, episode: Episode) -> dict[str, Any]:
    review = review_of(user, episode)
    return {
        "episode": episode.pk,
        "url": episode.get_absolute_url(),
        "state": episode.review_state or None,
        "hidden": review.hidden,
        "verdict": None if review.hidden else episode.verdict or None,
        "audited": None if review.hidden else episode.audited,
        "verdicts": [describe_verdict(verdict) for verdict in review.verdicts],
        "flags": [describe_flag(flag) for flag in review.flags],
        "comments": [
            {"author": comment.author.username, "step": comment.step, "text": comment.text, "at": comment.at}
            for comment in review.comments
        ],
    }


def describe_verdict(verdict: Verdict) -> dict[str, Any]:
    fields = ("label", "kind", "reason", "step", "blind", "ruling")
    who = {"reviewer": verdict.reviewer.username, "at": verdict.at.isoformat()}
    return who | {name: getattr(verdict, name) for name in fields}
