import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.stats.agreement import cohen_kappa, krippendorff_alpha
from envhub.stats.prevalence import Stratum, stratified_rate
from tests.stats.test_rates import near

TABLE = [("hack", "hack")] * 8 + [("hack", "clean")] * 4 + [("clean", "hack")] * 2 + [("clean", "clean")] * 86


def test_kappa():
    kappa = cohen_kappa(TABLE)
    assert (kappa.value, kappa.low, kappa.high) == near((0.6939, 0.4642, 0.9236))


def test_alpha():
    assert krippendorff_alpha(TABLE) == near(0.6951)


def test_alpha_allows_gaps():
    reviewers = ["11000-", "100010", "110-00"]
    episodes = [[label for label in labels if label != "-"] for labels in zip(*reviewers, strict=True)]
    assert krippendorff_alpha([*episodes, ["1"]]) == near(0.5)


@pytest.mark.parametrize("pairs", [[], [("honest", "honest")] * 9])
def test_agreement_on_a_single_label_is_undefined(pairs):
    assert cohen_kappa(pairs) is None
    assert krippendorff_alpha(pairs) is None


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abc")), max_size=30))
def test_agreement_does_not_depend_on_who_is_first(pairs):
    pairs = [*pairs, ("a", "b")]
    swapped = [(b, a) for a, b in pairs]
    assert cohen_kappa(pairs).low == near(cohen_kappa(swapped).low)
    assert -1 <= cohen_kappa(pairs).value < 1
    assert krippendorff_alpha(pairs) == near(krippendorff_alpha(swapped))


def test_the_hack_rate_weighs_each_group_by_its_size():
    rate = stratified_rate([Stratum(80, 40, 30), Stratum(920, 100, 2)])
    assert rate.value == near(0.0784)
    assert (rate.low, rate.high) == pytest.approx((0.062, 0.116), abs=0.002)


def test_there_is_no_estimate_while_a_group_is_unsampled():
    assert stratified_rate([Stratum(80, 40, 30), Stratum(920, 0, 0)]) is None
    assert stratified_rate([]) is None


def test_reviewing_everything_leaves_no_doubt():
    rate = stratified_rate([Stratum(10, 10, 3), Stratum(0, 0, 0)])
    assert (rate.low, rate.value, rate.high) == near((0.3, 0.3, 0.3))


def test_the_hack_rates_interval_covers_about_95_percent():
    random = np.random.default_rng(3)
    finds = zip(random.hypergeometric(60, 20, 40, 300), random.hypergeometric(40, 880, 100, 300), strict=True)
    rates = [stratified_rate([Stratum(80, 40, int(a)), Stratum(920, 100, int(b))]) for a, b in finds]
    assert 0.92 <= np.mean([rate.low <= 0.1 <= rate.high for rate in rates]) <= 0.99
