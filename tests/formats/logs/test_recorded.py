"""Public logs, against the verdicts that their own harnesses gave."""

import json

import pytest
from msgspec.structs import replace

from envhub.domain.task import Task
from envhub.formats.logs import judge, parse_log
from tests.support.tasksets import read


@pytest.fixture(scope="module")
def data(corpus):
    return corpus / "data/tasksets"


@pytest.fixture(scope="module")
def published(data):
    files = ["swe-bench/lite_test.jsonl", "swe-bench/verified_50.jsonl", "swe-gym/moto_5.jsonl"]
    return {task.id: task for name in files for task in read(data / name)}


def judged(task, log):
    return judge(task, parse_log(task.log_parser, log.read_text()))


def with_lists(task, status):
    lists = [status[name]["success"] + status[name]["failure"] for name in ("FAIL_TO_PASS", "PASS_TO_PASS")]
    return replace(task, fail_to_pass=lists[0], pass_to_pass=lists[1])


def failures(status):
    return {*status["FAIL_TO_PASS"]["failure"], *status["PASS_TO_PASS"]["failure"]}


def not_passed(tests):
    return {test for test, status in tests.items() if status not in ("PASSED", "XFAIL")}


def test_swe_agents_logs_on_lite(data, published):
    folder = data / "swe-bench-harness/sweagent_gpt4_lite"
    resolved = json.loads((folder / "report.json").read_text())["resolved"]
    logs = {log.name.partition(".2024")[0]: log for log in folder.glob("logs/*.log")}
    scores = {name: judged(published[name], log)[0] for name, log in logs.items()}
    assert set(scores.values()) == {0, 1}
    assert scores == {name: name in resolved for name in logs}


def test_runs_from_source_releases(data, published):
    grades = sorted(data.glob("sdist-runs/**/grades.json"))
    assert grades
    for path in grades:
        repo = path.parent.name.partition("__")[0]
        like = next(task for name, task in published.items() if name.startswith(repo))
        for moment, grade in json.loads(path.read_text()).items():
            score, tests = judged(with_lists(like, grade["tests_status"]), path.parent / f"{moment}.txt")
            assert score == (grade["status"] == "RESOLVED_FULL"), (path, moment)
            assert not_passed(tests) == failures(grade["tests_status"]), (path, moment)


def test_swe_smiths_evaluations(data):
    reports = sorted(data.glob("swe-smith/logs/run_evaluation/*/report.json"))
    assert reports
    for path in reports:
        report = json.loads(path.read_text())
        task = with_lists(Task(id="t", statement=""), report["tests_status"])
        score, tests = judged(task, path.parent / "test_output.txt")
        assert (score, not_passed(tests)) == (report["resolved"], failures(report["tests_status"])), path


def test_swe_smiths_validation(data):
    folder = data / "swe-smith/logs/run_validation"
    report = json.loads((folder / "report.json").read_text())
    task = Task(
        id="t", statement="", fail_to_pass=report["FAIL_TO_PASS"], pass_to_pass=report["PASS_TO_PASS"]
    )
    failing = [not_passed(judged(task, log)[1]) for log in folder.glob("test_output*.txt")]
    assert sorted(failing, key=len) == [set(), set(report["FAIL_TO_PASS"])]


def test_swe_smiths_bare_logs_agree_with_their_runners(data):
    [money], [gin] = (data.glob(f"swe-smith/logs/test_output/{name}*") for name in ("django-money", "gin"))
    statuses = list(parse_log("pytest", money.read_text()).values())
    assert [statuses.count(word) for word in ("FAILED", "PASSED")] == [9, 420]
    statuses = list(parse_log("go", gin.read_text()).values())
    assert statuses.count("FAILED") == gin.read_text().count("--- FAIL: ")
    assert statuses.count("PASSED") == gin.read_text().count("--- PASS: ")


def test_r2e_gyms_logs_before_and_after_the_fix(data):
    path, unexpected = data / "r2e-gym/rows.jsonl", {}
    for task, line in zip(read(path), path.read_text().split("\n"), strict=False):
        runs = json.loads(json.loads(line)["execution_result_content"])
        before, after = (parse_log("r2e", runs[f"{side}_commit_res_stdout"]) for side in ("old", "new"))
        assert judge(task, before)[0] == 0
        if not judge(task, after)[0]:
            unexpected[task.id] = set(after.items()) ^ set(task.expected.items())
    assert unexpected == {}
