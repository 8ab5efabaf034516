from datetime import timedelta

import pytest
from django.conf import settings
from django.utils.timezone import now

from envhub.core.broker import EPISODES, broker_answers, redis_client, waiting
from envhub.runs.models import Episode
from tests.support.site import wait_until
from workers.children import private_broker
from workers.reaper import send_waiting_work


@pytest.fixture(autouse=True)
def broker():
    server = private_broker(settings.BROKER_SOCKET)
    server.keep_alive()
    wait_until(broker_answers, "the broker")
    yield
    server.stop(patience=5)


def test_a_huge_run_leaves_room_for_a_small_one(toy):
    huge = toy(name="huge", attempts=500, concurrency=3)
    small = toy(name="small")
    send_waiting_work()
    sent = Episode.objects.filter(pk__in=waiting(EPISODES))
    assert (sent.filter(run=huge).count(), sent.filter(run=small).count()) == (3, 1)


def test_only_what_the_broker_lost_is_sent_again(toy):
    toy(attempts=2)
    Episode.objects.update(sent_at=now() - timedelta(minutes=1))
    redis_client().rpop(EPISODES)
    send_waiting_work()
    assert redis_client().llen(EPISODES) == 2
    assert waiting(EPISODES) == set(Episode.objects.values_list("pk", flat=True))
