import pytest
from prometheus_client.parser import text_string_to_metric_families

from envhub.accounts.models import User
from envhub.core.blobs import blobs
from envhub.domain.change import Change, FileState
from envhub.jobs.models import Job
from envhub.runs.models import Endpoint, Episode, Run
from envhub.runs.transcripts import load_trajectory
from tests.support.factories import command_step, make_episode, make_run
from workers.jobs import run_job


def test_an_admin_adds_and_changes_a_user(as_role):
    admin = as_role("admin")
    admin.post("/admin/users/", {"name": "new", "role": "viewer", "password": "long enough"})
    user = User.objects.get(username="new")
    admin.post(f"/admin/users/{user.pk}/", {"role": "reviewer", "password": "another one"})
    user.refresh_from_db()
    assert (user.role, user.is_active, user.check_password("another one")) == ("reviewer", False, True)


def test_an_admin_cannot_lock_themselves_out(as_role):
    admin = as_role("admin")
    assert (
        admin.post(f"/admin/users/{User.objects.get().pk}/", {"role": "viewer", "active": "on"}).status_code
        == 400
    )


def test_a_token_is_shown_once(as_role):
    admin = as_role("admin")
    made = admin.post(
        "/admin/tokens/", {"user": User.objects.get().pk, "scope": "all", "max_open_episodes": 2}
    )
    assert made.context["secret"] in made.text
    assert made.context["secret"] not in admin.get("/admin/tokens/").text


@pytest.mark.parametrize(
    "fields",
    [
        {"base_url": "file:///x"},
        {"base_url": "http://u:key@localhost/v1"},
        {"key_variable": "sk-abc"},
        {"input_price": -1},
    ],
)
def test_an_endpoint_holds_no_key_and_no_nonsense(as_role, fields):
    page = as_role("admin").post(
        "/admin/endpoints/", {"name": "m", "base_url": "http://localhost/v1"} | fields
    )
    assert list(page.context["form"].errors) == list(fields)
    assert not Endpoint.objects.exists()


def test_metrics_count_episodes(api_as):
    make_episode(make_run())
    families = text_string_to_metric_families(api_as("viewer").get("/metrics").text)
    samples = {
        (each.name, *each.labels.values()): each.value for family in families for each in family.samples
    }
    assert (samples["envhub_episodes", "finished"], samples["envhub_episodes", "queued"]) == (1, 0)


def test_deleting_a_run_takes_the_blobs_that_only_it_uses(as_role):
    own, shared = blobs.put(b"only the doomed run has this"), blobs.put(b"both runs have this")

    def writes(*digests):
        return [
            command_step("edit", changes=[Change(path=d, kind="added", after=FileState(d)) for d in digests])
        ]

    doomed, kept = make_run("doomed"), make_run("kept")
    make_episode(doomed, steps=writes(own, shared))
    survivor = make_episode(kept, steps=writes(shared))
    admin = as_role("admin")
    admin.post(f"/runs/{doomed.pk}/delete/", {"name": "kept"})
    assert not Job.objects.exists()
    admin.post(f"/runs/{doomed.pk}/delete/", {"name": "doomed"})
    run_job(Job.objects.get().pk)

    assert (list(Run.objects.all()), list(Episode.objects.all())) == ([kept], [survivor])
    assert blobs.stored_names(own) == []
    assert blobs.get(load_trajectory(survivor).steps[0].changes[0].after.digest) == b"both runs have this"
