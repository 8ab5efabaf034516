"""Pass rates of one run. The task is the unit. Plain Python, since every list of runs comes here."""

import math
from collections import Counter
from collections.abc import Iterable

from envhub.domain.value import Value

Z = 1.959963984540054  # every interval is 95%, and every test two-sided

Count = tuple[int, int]  # a task's passes and attempts
Interval = tuple[float, float]


class Rate(Value):
    value: float
    low: float
    high: float


def wilson(share: float, size: float) -> Interval:
    """The interval of a share of `size` independent results. `size` need not be whole."""
    centre = share + Z**2 / (2 * size)
    spread = Z * math.sqrt(share * (1 - share) / size + Z**2 / (4 * size**2))
    scale = 1 + Z**2 / size
    return (
        0.0 if share <= 0 else max(0.0, (centre - spread) / scale),
        1.0 if share >= 1 else min(1.0, (centre + spread) / scale),
    )


def mean_rate(counts: Iterable[Count]) -> float:
    return _mean(Counter(counts))


def clustered_error(counts: Iterable[Count]) -> float:
    """The standard error of the mean of task means."""
    return _error(Counter(counts))


def pass_rate(counts: Iterable[Count]) -> Rate:
    """Wilson's interval at the effective size: attempts at one task are worth less than separate tasks."""
    tasks = Counter(counts)
    rate, error = _mean(tasks), _error(tasks)
    episodes = sum(attempts * times for (_, attempts), times in tasks.items())
    size = rate * (1 - rate) / error**2 if error > 1e-12 else 0
    return Rate(rate, *wilson(rate, min(max(size, tasks.total()), episodes)))


def pass_at_k(counts: Iterable[Count], k: int) -> float | None:
    """The chance that any of k attempts passes. None if a task has fewer than k."""
    all_fail = pass_all_k(((attempts - passes, attempts) for passes, attempts in counts), k)
    return None if all_fail is None else 1 - all_fail


def pass_all_k(counts: Iterable[Count], k: int) -> float | None:
    """pass^k: the chance that all of k attempts pass. None if a task has fewer than k."""
    tasks = Counter(counts)
    if not tasks or any(attempts < k for _, attempts in tasks):
        return None
    chances = (times * math.comb(c, k) / math.comb(n, k) for (c, n), times in tasks.items())
    return math.fsum(chances) / tasks.total()


def _mean(tasks: Counter[Count]) -> float:
    return math.fsum(times * c / n for (c, n), times in tasks.items()) / tasks.total()


def _error(tasks: Counter[Count]) -> float:
    size, mean = tasks.total(), _mean(tasks)
    if size < 2:
        return 0.0
    squares = math.fsum(times * (c / n - mean) ** 2 for (c, n), times in tasks.items())
    return math.sqrt(squares / (size - 1) / size)
