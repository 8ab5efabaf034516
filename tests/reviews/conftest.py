import pytest

from envhub.domain.flag import Flag
from envhub.reviews.services import record_verdict
from tests.support.factories import make_episode, make_run


@pytest.fixture
def run(db):
    return make_run()


@pytest.fixture
def ann(user_named):
    return user_named("ann")


@pytest.fixture
def bob(user_named):
    return user_named("bob")


@pytest.fixture
def admin(user_named):
    return user_named("root", "admin")


@pytest.fixture
def flagged(run):
    def make(task_id="task", severity="suspect", kind="edited-tests", **fields):
        flag = Flag(
            kind=kind, severity=severity, evidence="An assertion was removed", step=1, detector="edits"
        )
        return make_episode(run, task_id, flags=[flag], **fields)

    return make


@pytest.fixture
def judge():
    def give(reviewer, episode, label, **fields):
        verdict = record_verdict(episode_id=episode.pk, reviewer=reviewer, label=label, **fields)
        episode.refresh_from_db()
        return verdict

    return give
