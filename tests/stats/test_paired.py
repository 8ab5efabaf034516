import itertools
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from envhub.stats import paired
from envhub.stats.paired import detectable_difference, holm, mcnemar, paired_difference, sign_flip
from tests.stats.test_rates import TASKS, count, near


def single_attempts(both, only_first, only_second, neither):
    pairs = [(1, 1)] * both + [(1, 0)] * only_first + [(0, 1)] * only_second + [(0, 0)] * neither
    return paired_difference([(a, 1) for a, _ in pairs], [(b, 1) for _, b in pairs])


@pytest.mark.parametrize(
    ("split", "p"),
    [((15, 5), 0.0414), ((40, 25), 0.0817), ((6, 0), 0.03125), ((5, 0), 0.0625), ((0, 0), 1), ((29, 28), 1)],
)
def test_mcnemar(split, p):
    assert mcnemar(*split) == near(p)


@given(st.integers(0, 3000), st.integers(1, 3000))
def test_mcnemar_agrees_with_scipy(first, second):
    assert mcnemar(first, second) == pytest.approx(
        binomtest(first, first + second).pvalue, rel=1e-8, abs=1e-100
    )


def test_one_attempt_gets_mcnemar_and_newcombes_interval():
    gap = single_attempts(50, 15, 5, 30)
    assert (gap.value, gap.low, gap.high, gap.p_value) == near((0.10, 0.0144, 0.1828, 0.0414))
    assert (gap.test, gap.first_ahead, gap.second_ahead) == ("exact McNemar test", 15, 5)


def test_several_attempts_get_the_exact_sign_flip_test_and_a_t_interval():
    gap = paired_difference(TASKS, [(passes, 5) for passes in (5, 4, 4, 2, 1, 2, 0, 0, 1, 3)])
    assert (gap.value, gap.low, gap.high, gap.p_value) == near((0.14, -0.0116, 0.2916, 0.125))
    assert gap.test == "exact sign-flip test"


@given(st.lists(st.tuples(count, count), min_size=1, max_size=8))
def test_the_sign_flip_test_equals_trying_every_sign(pairs):
    gaps = [Fraction(*a) - Fraction(*b) for a, b in pairs]
    sums = [
        sum(sign * gap for sign, gap in zip(signs, gaps, strict=True))
        for signs in itertools.product((1, -1), repeat=len(gaps))
    ]
    expected = np.mean([abs(total) >= abs(sum(gaps)) for total in sums])
    assert sign_flip(Counter(gaps)) == (pytest.approx(expected), True)


@pytest.mark.parametrize(("times", "exact"), [(2, True), (10, False)])
def test_sums_too_fine_for_a_table_are_enumerated_or_drawn(monkeypatch, times, exact):
    gaps = Counter({Fraction(gap, 7): times for gap in (1, 2, -1, 3, -2, 1, -3, 2 * 2)})
    tabled, _ = sign_flip(gaps)
    monkeypatch.setattr(paired, "MAX_EXACT_SUM", 0)
    assert sign_flip(gaps) == (pytest.approx(tabled, abs=1e-12 if exact else 0.005), exact)


@given(st.lists(st.tuples(count, count), min_size=1, max_size=25))
def test_swapping_the_runs_mirrors_the_result(pairs):
    first, second = zip(*pairs, strict=True)
    gap, mirrored = paired_difference(first, second), paired_difference(second, first)
    assert (gap.value, gap.low, gap.p_value) == near((-mirrored.value, -mirrored.high, mirrored.p_value))
    assert -1 <= gap.low <= gap.value <= gap.high <= 1
    assert 0 <= gap.p_value <= 1


@pytest.mark.parametrize("attempts", [1, 5])
def test_runs_that_agree_everywhere_are_not_shown_to_be_equal(attempts):
    tasks = [(attempts, attempts)] * 10 + [(0, attempts)] * 10
    gap = paired_difference(tasks, tasks)
    assert gap.low < -0.05 and gap.high > 0.05 and gap.detectable > 0.05


def test_five_tasks_can_show_no_difference():
    assert single_attempts(0, 5, 0, 0).detectable is None


@pytest.mark.parametrize(
    ("variance", "tasks", "points"),
    [(0.2, 30, 22.9), (0.2, 89, 13.3), (0.2, 500, 5.6), (0.04 + 0.16 / 5, 89, 8.0)],
)
def test_the_detectable_difference(variance, tasks, points):
    assert round(100 * detectable_difference(variance, tasks), 1) == points


def test_holm():
    assert holm([0.004, 0.02, 0.03, 0.2]) == near([0.016, 0.06, 0.06, 0.2])
    assert holm([0.2, 0.03, 0.004, 0.02]) == near([0.2, 0.06, 0.016, 0.06])
    assert holm([0.9, 0.8]) == [1, 1]


@pytest.mark.parametrize("attempts", [1, 5])
def test_the_interval_covers_about_95_percent_and_the_test_holds_its_size(attempts):
    random = np.random.default_rng(2)
    chances = random.beta(0.5, 0.5, (1000, 60))

    def run(factor):
        return [
            [(passes, attempts) for passes in row]
            for row in random.binomial(attempts, chances * factor).tolist()
        ]

    gaps = list(map(paired_difference, run(1), run(0.8)))
    assert 0.93 <= np.mean([gap.low <= 0.1 <= gap.high for gap in gaps]) <= 0.97
    assert np.mean([gap.p_value < 0.05 for gap in map(paired_difference, run(1), run(1))]) <= 0.055
