import json
import re

import pytest
from click.testing import CliRunner
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from envhub.cli import comparisons as cli
from envhub.comparisons.comparing import compare
from envhub.comparisons.documents import describe
from envhub.domain.errors import BadInput
from envhub.domain.setup import LIMITS, RECORDED, REQUIRED, cohort_key, normalise
from tests.support.factories import SETUP
from tests.support.results import scored_run

pytestmark = pytest.mark.django_db

FULL = SETUP | {
    "prompt": "9f2c",
    "grader": "required-tests/1",
    "test_visibility": "hidden",
    "runtime": "docker",
    "sandbox": {"memory_mb": 4096},
    "command_timeout": 60,
    "tools": ["bash"],
}
FIELDS = [*REQUIRED, *RECORDED, "tools"]
ABSENT = object()
# Seven of eleven against three of eleven, which no page has another reason to show.
RATES = re.compile(r"63\.6|0\.636|27\.3|0\.2727|36\.4|pass_rate|p_value")


def other_values(field):
    if field == "pass_threshold":
        return st.floats(0.01, 0.99)
    if field in (*LIMITS, "attempts", "retries"):
        values = st.integers(1, 10**6) | (st.none() if field in LIMITS else st.nothing())
    elif field == "sandbox":
        values = st.fixed_dictionaries({"memory_mb": st.integers(1, 10**5)})
    else:
        values = st.text("abcxyz<>&-", min_size=1, max_size=8)
    return values.filter(lambda value: value != FULL[field]) | st.just(ABSENT)


def surfaces(a, b, browser, api):
    """What each way of comparing two runs answers."""
    pks, names = f"run={a.pk}&run={b.pk}", f"run={a.name}&run={b.name}"
    pages = [f"/compare/?{pks}", f"/compare/report/?{pks}", f"/compare/report/?{pks}&format=json"]
    pages += [f"/compare/?{pks}&download={chart}" for chart in ("rates", "differences")]
    calls = [f"/api/compare?{names}", f"/api/report?{names}", f"/api/report?{names}&format=html"]
    commands = [
        CliRunner().invoke(command, [a.name, b.name, *options])
        for command, options in [(cli.compare, []), (cli.compare, ["--json"]), (cli.report, ["--json"])]
    ]
    return [browser.get(url).text for url in pages], [api.get(url).text for url in calls], commands


@pytest.fixture
def clients(as_role, api_as):
    return as_role("admin"), api_as("admin")


def test_every_surface_gives_rates_when_the_setups_match(clients):
    a, b = scored_run("a", "11111110000", setup=FULL), scored_run("b", "11100000000", setup=FULL)
    pages, answers, commands = surfaces(a, b, *clients)
    assert all(
        RATES.search(text) or "0.3636" in text for text in [*pages, *answers, *(c.output for c in commands)]
    )
    assert {command.exit_code for command in commands} == {0}
    assert len(clients[1].get("/api/leaderboard?run=a").json()["runs"]) == 2


@pytest.mark.parametrize("field", FIELDS)
@settings(max_examples=4)
@given(data=st.data())
def test_no_surface_compares_runs_that_differ_in_one_field(clients, field, data):
    value = data.draw(other_values(field))
    changed = {name: kept for name, kept in (FULL | {field: value}).items() if kept is not ABSENT}
    with transaction.atomic():
        a = scored_run("a", "11111110000", setup=FULL)
        b = scored_run("b", "11100000000", setup=changed, pass_threshold=changed.get("pass_threshold", 1))
        pages, answers, commands = surfaces(*data.draw(st.permutations([a, b])), *clients)
        assert not any(RATES.search(text) for text in [*pages, *answers, *(c.output for c in commands)])
        assert all(f'data-field="{field}" data-problem' in page for page in pages)
        assert {command.exit_code for command in commands} == {3}
        for refusal in map(json.loads, [*answers, commands[1].stdout, commands[2].stdout]):
            assert set(refusal) == {"comparable", "mismatches"} and refusal["comparable"] is False
            assert [mismatch["field"] for mismatch in refusal["mismatches"]] == [field]
        assert [run["name"] for run in clients[1].get("/api/leaderboard?run=a").json()["runs"]] == ["a"]
        assert "27.3" not in clients[0].get(f"/runs/{a.pk}/leaderboard/").text
        assert not RATES.search(clients[0].get("/compare/").text)
        transaction.set_rollback(True)


def mismatches(a, b):
    return describe(compare([scored_run("a", "10", setup=a), scored_run("b", "11", setup=b)])).get(
        "mismatches"
    )


def test_a_refusal_gives_both_values():
    assert mismatches(SETUP, SETUP | {"timeout": None, "retries": 3, "grader": "g"}) == [
        {"field": "timeout", "a": 600, "b": None},
        {"field": "retries", "a": 0, "b": 3},
        {"field": "grader", "a": "not recorded", "b": "g"},
    ]


@pytest.mark.parametrize("spelling", [ABSENT, "unknown", "Unknown ", "", None, "latest"])
def test_unknown_does_not_match_unknown(spelling):
    setup = {
        name: value for name, value in (SETUP | {"harness_version": spelling}).items() if value is not ABSENT
    }
    assert mismatches(setup, setup) == [{"field": "harness_version", "a": "unknown", "b": "unknown"}]
    assert cohort_key(setup) == ""


@pytest.mark.parametrize(
    ("field", "one", "other"),
    [
        ("timeout", 1800, "30 minutes"),
        ("timeout", "1800.0", "0.5h"),
        ("max_tokens", "200k", "200,000"),
        ("max_cost", "$3.00", "3 USD"),
        ("max_steps", None, "None"),
        ("retries", "none", 0.0),
        ("harness", "Mini_SWE Agent", "mini-swe-agent"),
        ("harness_version", "v1.7.0", "1.7"),
        ("sandbox", {"cpus": 2.0, "memory_mb": 1}, {"memory_mb": 1, "cpus": 2}),
    ],
)
def test_equivalent_spellings_match(field, one, other):
    assert mismatches(SETUP | {field: one}, SETUP | {field: other}) is None
    assert cohort_key(SETUP | {field: one}) == cohort_key(SETUP | {field: other})


@pytest.mark.parametrize(("one", "other"), [("1.1", "1.10"), ("1.0", "10"), ("2.0.1", "2.1")])
def test_versions_that_only_look_alike_differ(one, other):
    assert mismatches(SETUP | {"harness_version": one}, SETUP | {"harness_version": other})


@pytest.mark.parametrize(
    "setup",
    [{"max_steps": "many"}, {"max_cost": "0,500"}, {"attempts": 0}, {"timeout": "nan"}, {"retries": 1.5}],
)
def test_a_value_that_makes_no_sense_is_refused_by_name(setup):
    with pytest.raises(BadInput, match=next(iter(setup))):
        normalise(setup)


def test_a_threshold_kept_only_on_the_run_still_counts():
    refusal = describe(compare([scored_run("a", "10"), scored_run("b", "11", pass_threshold=0.5)]))
    assert refusal["mismatches"] == [{"field": "pass_threshold", "a": 1, "b": 0.5}]


def test_one_stranger_among_several_runs_refuses_them_all():
    runs = [
        scored_run("a", "10"),
        scored_run("b", "11"),
        scored_run("c", "11", setup=SETUP | {"max_steps": 99}),
    ]
    assert compare(runs).b == runs[2]


def test_runs_with_no_task_in_common_are_refused():
    refusal = describe(compare([scored_run("a", {"x": "1"}), scored_run("b", {"y": "1", "z": "0"})]))
    assert refusal["mismatches"] == [
        {"field": "tasks", "a": "1 task, none shared", "b": "2 tasks, none shared"}
    ]


def test_a_run_that_nobody_graded_is_refused_and_not_scored_zero():
    refusal = describe(compare([scored_run("a", "10"), scored_run("b", "??")]))
    assert refusal["mismatches"] == [{"field": "results", "a": "graded", "b": "none graded"}]


def test_a_refusal_offers_the_ways_forward(as_role):
    here, partner = scored_run("here", "10"), scored_run("partner", "11")
    scored_run("other tasks", {"x": "1"})
    imported = scored_run("imported", "11", setup={"harness": "forge"}, origin="imported")
    page = as_role("reviewer").get(f"/compare/?run={here.pk}&run={imported.pk}").text
    assert f"/runs/new/?like={here.pk}&amp;model_of={imported.pk}" in page
    assert f"like={imported.pk}" not in page
    assert f"/runs/{imported.pk}/declare/" in page
    assert f"run={here.pk}&amp;run={partner.pk}" in page and "other tasks" not in page
    assert "imported does not say what it had for: harness version, step limit" in page


@pytest.mark.parametrize(
    ("extra", "advice"),
    [({"regraded_by": "required-tests/1"}, "Regrade both"), ({"timeout_multiplier": 1}, "Declaring cannot")],
)
def test_a_refusal_asks_to_declare_only_what_can_be_declared(extra, advice):
    scored_run("a", "10", setup=SETUP | extra, origin="imported")
    scored_run("b", "10", setup=SETUP, origin="imported")
    said = CliRunner().invoke(cli.compare, ["a", "b"]).output
    assert advice in said and "--set" not in said
