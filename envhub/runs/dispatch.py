"""Sending episodes to the workers.

A run sends only as many as it may have under way, and one more as each ends. So runs take turns in
the queue, and a huge one cannot starve a small one.
"""

from django.db import transaction
from django.utils.timezone import now

from envhub.core.broker import EPISODE_TASK, EPISODES, OPEN, send
from envhub.domain.episode import Status
from envhub.runs.models import Episode, Run


def dispatch(run_id: int) -> None:
    with transaction.atomic():
        active = Run.objects.select_for_update().filter(pk=run_id, state=Run.State.ACTIVE)
        run = active.only("origin", "concurrency").first()
        if run is None:
            return
        ready = run.episodes.filter(status=Status.QUEUED, sent_at=None).exclude(not_before__gt=now())
        keys = ready.order_by("pk").values_list("pk", flat=True)
        # A served run's clients are already waiting, and their tokens cap how many there are.
        served = run.origin == Run.Origin.SERVED
        room = max(0, run.concurrency - run.episodes.filter(sent_at__isnull=False).count())
        ids = list(keys if served else keys[:room])
        Episode.objects.filter(pk__in=ids, status=Status.QUEUED).update(sent_at=now())
    if ids and not send(EPISODE_TASK, ids, queue=OPEN if served else EPISODES):
        Episode.objects.filter(pk__in=ids, status=Status.QUEUED).update(sent_at=None)
