"""Two runs on the same tasks."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from envhub.domain.value import Value
from envhub.stats.rates import Count, Interval, Z, wilson

ALPHA = 0.05
Z_POWER = 0.8416212335729143  # 80% power
FEWEST_DIFFERING = 6  # five tasks that all favour one run give p = 0.0625

# The sign-flip test is exact while the sums fit in a table this long, or the tasks can be enumerated.
MAX_EXACT_SUM = 50_000
MAX_ENUMERATED = 20
DRAWS = 100_000


class Difference(Value):
    """The first run's rate minus the second's."""

    value: float
    low: float
    high: float
    p_value: float
    test: str
    detectable: float | None  # None where the tasks are too few to show any difference
    first_ahead: int  # tasks
    second_ahead: int


def paired_difference(first: Sequence[Count], second: Sequence[Count]) -> Difference:
    pairs = Counter(zip(first, second, strict=True))
    gaps: Counter[Fraction] = Counter()
    for (a, b), times in pairs.items():
        gaps[Fraction(*a) - Fraction(*b)] += times
    size = gaps.total()
    mean = sum(gap * times for gap, times in gaps.items()) / size
    variance = float(sum((gap - mean) ** 2 * times for gap, times in gaps.items()) / max(size - 1, 1))
    ahead = sum(times for gap, times in gaps.items() if gap > 0)
    behind = sum(times for gap, times in gaps.items() if gap < 0)
    attempts = max(max(a[1], b[1]) for a, b in pairs)
    if attempts == 1:
        interval = newcombe(pairs[(1, 1), (1, 1)], ahead, behind, pairs[(0, 1), (0, 1)])
        p_value, test = mcnemar(ahead, behind), "exact McNemar test"
    else:
        interval = t_interval(float(mean), variance, size)
        p_value, exact = sign_flip(gaps)
        test = "exact sign-flip test" if exact else f"sign-flip test, {DRAWS:,} seeded draws"
    # The formula alone gives zero for runs that agree everywhere, though no test could show so little.
    least = max(detectable_difference(variance, size), FEWEST_DIFFERING / size / attempts)
    detectable = min(least, 1.0) if size >= FEWEST_DIFFERING else None
    return Difference(float(mean), *interval, p_value, test, detectable, ahead, behind)


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact test, from the tasks that only one run passed."""
    tail = _fair_binomial(only_first + only_second)[: min(only_first, only_second) + 1]
    return min(1.0, 2 * float(tail.sum()))


def newcombe(both: int, only_first: int, only_second: int, neither: int) -> Interval:
    """The interval of a difference of paired shares, from their Wilson intervals and correlation."""
    size = both + only_first + only_second + neither
    if not only_first + only_second:
        return _unanimous(0.0, size)
    passes = both + only_first, both + only_second
    first, second = passes[0] / size, passes[1] / size
    margins = math.prod(count * (size - count) for count in passes)
    phi = (both * neither - only_first * only_second) / math.sqrt(margins) if margins else 0.0

    def combined(x: float, y: float) -> float:
        return math.sqrt(max(0.0, x * x - 2 * phi * x * y + y * y))

    (first_low, first_high), (second_low, second_high) = wilson(first, size), wilson(second, size)
    return (
        max(-1.0, first - second - combined(first - first_low, second_high - second)),
        min(1.0, first - second + combined(first_high - first, second - second_low)),
    )


def t_interval(mean: float, variance: float, size: int) -> Interval:
    from scipy.special import stdtrit

    if variance == 0:
        return _unanimous(mean, size)
    spread = float(stdtrit(size - 1, 1 - ALPHA / 2)) * math.sqrt(variance / size)
    return max(-1.0, mean - spread), min(1.0, mean + spread)


def sign_flip(gaps: Counter[Fraction]) -> tuple[float, bool]:
    """The chance of so large a sum if each task's gap were as likely reversed, and whether it is exact."""
    observed = abs(sum((gap * times for gap, times in gaps.items()), Fraction()))
    if not observed:
        return 1.0, True
    sizes: Counter[Fraction] = Counter()
    for gap, times in gaps.items():
        if gap:
            sizes[abs(gap)] += times
    scale = math.lcm(*(size.denominator for size in sizes))
    total = int(sum(size * times for size, times in sizes.items()) * scale)
    if total <= MAX_EXACT_SUM:
        # The sum of the gaps that come out positive: the signed sum is twice that, less the total.
        chances = np.ones(1)
        for size, times in sizes.items():
            kernel = np.zeros(int(size * scale) * times + 1)
            kernel[:: int(size * scale)] = _fair_binomial(times)
            chances = np.convolve(chances, kernel)
        return min(1.0, 2 * float(chances[(total + int(observed * scale)) // 2 :].sum())), True
    exact = sizes.total() <= MAX_ENUMERATED
    sums = _every_sum(sizes) if exact else _drawn_sums(sizes)
    extreme = int((np.abs(sums) >= float(observed) - 1e-12).sum())
    return (extreme / len(sums) if exact else (extreme + 1) / (len(sums) + 1)), exact


def detectable_difference(variance: float, tasks: int) -> float:
    """The true difference that a paired test finds four times in five."""
    return (Z + Z_POWER) * math.sqrt(variance / tasks)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted for testing them all at once, in the order given."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def _unanimous(gap: float, size: int) -> Interval:
    """When every task gave the same gap, the formulas have no width. Unseen tasks could give any other."""
    unseen = wilson(0, size)[1]
    return gap - unseen * (1 + gap), gap + unseen * (1 - gap)


def _fair_binomial(size: int) -> np.ndarray:
    if size <= 60:
        return np.array([math.comb(size, heads) / 2**size for heads in range(size + 1)])
    heads = np.arange(1, size + 1)
    logs = np.concatenate([[0.0], np.cumsum(np.log((size - heads + 1) / heads))]) - size * math.log(2)
    # Products of tinier chances are subnormal numbers, on which arithmetic is very slow.
    return np.where(logs < -340, 0.0, np.exp(logs))


def _every_sum(sizes: Counter[Fraction]) -> np.ndarray:
    sums = np.zeros(1)
    for size in map(float, sizes.elements()):
        sums = np.concatenate([sums + size, sums - size])
    return sums


def _drawn_sums(sizes: Counter[Fraction]) -> np.ndarray:
    random, sums = np.random.default_rng(0), np.zeros(DRAWS)
    for size, times in sorted(sizes.items()):
        sums += float(size) * (2 * random.binomial(times, 0.5, DRAWS) - times)
    return sums
