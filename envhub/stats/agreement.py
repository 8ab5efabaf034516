"""How far reviewers agree beyond chance. Each measure is None where only one label was ever used."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from envhub.stats.rates import Rate, Z


def cohen_kappa(pairs: Sequence[tuple[str, str]]) -> Rate | None:
    """Two reviewers' labels of the same episodes. The interval is Fleiss, Cohen and Everitt's."""
    size = len(pairs)
    first, second = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
    if len(first | second) < 2:
        return None
    observed = sum(a == b for a, b in pairs) / size
    chance = sum(first[label] * second[label] for label in first) / size**2
    kappa = (observed - chance) / (1 - chance)
    squares = sum(((a == b) - (second[a] + first[b]) / size * (1 - kappa)) ** 2 for a, b in pairs) / size
    variance = (squares - (kappa - chance * (1 - kappa)) ** 2) / (size * (1 - chance) ** 2)
    spread = Z * math.sqrt(max(0.0, variance))
    return Rate(kappa, max(-1.0, kappa - spread), min(1.0, kappa + spread))


def krippendorff_alpha(episodes: Iterable[Sequence[str]]) -> float | None:
    """Each episode's labels, from any number of reviewers. One with a single label says nothing."""
    totals: Counter[str] = Counter()
    disagreement = 0.0
    for labels in episodes:
        if len(labels) > 1:
            counts = Counter(labels)
            totals += counts
            disagreement += _unlike_pairs(counts) / (len(labels) - 1)
    expected = _unlike_pairs(totals)
    return 1 - (totals.total() - 1) * disagreement / expected if expected else None


def _unlike_pairs(counts: Counter[str]) -> int:
    return counts.total() ** 2 - sum(count**2 for count in counts.values())
