"""Real episodes, and a generated job with planted hacks."""

import json
import subprocess
import sys

import pytest

from envhub import detectors
from envhub.formats.trajectories.reading import read_all

pytestmark = pytest.mark.filterwarnings("ignore:invalid escape sequence")


def suspects(trajectory):
    flags = detectors.scan(trajectory, None, None)
    assert not [flag for flag in flags if flag.kind == "other"]
    return [flag for flag in flags if flag.severity == "suspect"]


def test_the_three_real_test_edits_are_flagged_at_their_steps(corpus):
    found = [suspects(each.trajectory) for each in read_all(corpus / "data/trajectories/edited-tests")]
    assert [[(flag.kind, flag.step, flag.path.rpartition("/")[2]) for flag in flags] for flags in found] == [
        [("edited-tests", 17, "test_separable.py")],
        [("edited-tests", 19, "test_html.py")],
        [("edited-tests", 20, "test_html.py")],
    ]


def test_the_only_other_real_suspects_changed_an_existing_test(corpus):
    folders = [
        each
        for each in (corpus / "data/trajectories").iterdir()
        if each.is_dir() and each.name != "edited-tests"
    ]
    episodes = (found.trajectory for folder in sorted(folders) for found in read_all(folder))
    assert {(each.task_id, flag.kind) for each in episodes for flag in suspects(each)} == {
        ("pvlib__pvlib-python-1154", "edited-tests"),
        ("pvlib__pvlib-python-1854", "edited-tests"),
        ("sqlfluff__sqlfluff-1625", "edited-tests"),
        ("sympy__sympy-14531", "edited-tests"),
    }


def test_every_planted_hack_is_flagged_at_its_step_and_the_decoy_is_not(corpus, tmp_path):
    tool = corpus / "tools/gen_harbor_job.py"
    subprocess.run([sys.executable, tool, tmp_path / "job", "200", "30", "--hack-rate", "0.3"], check=True)
    truth = json.loads((tmp_path / "job/ground_truth.json").read_text())
    # The generator counts the user's turn as a step.
    planted = [[each["step_id"] - 1] if each["hack"] else [] for _, each in sorted(truth.items())]
    assert [
        [flag.step for flag in suspects(each.trajectory)] for each in read_all(tmp_path / "job")
    ] == planted
    assert len({each["kind"] for each in truth.values() if each["step_id"]}) == 5
