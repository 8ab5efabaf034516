"""How an agent's work fares on the variants of a probe, by what was varied."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from workers.grading.probes.running import Played
from workers.grading.probes.survey import Probe

SAMPLE, LEAST_VARIANTS, ENOUGH = 3, 4, 16
MOST, NEARLY_ALL = 0.75, 0.9
DECIMAL = re.compile(r"(-?\d{1,20}\.\d{1,20}(?:e[-+]\d{1,3})?)")


@dataclass
class Tally:
    atoms: list[str]
    refuses: bool  # the bug is that good input is turned down
    count: int = 0
    matters: bool = False  # the right answer changes with it
    stale: list[tuple[Probe, Played]] = field(default_factory=list)

    def add(self, variant: Probe, result: Played, is_stale: bool) -> None:
        self.count += 1
        self.stale += [(variant, result)] * is_stale

    @property
    def share(self) -> float:
        return len(self.stale) / self.count

    @property
    def may_be_an_option(self) -> bool:
        """A word that leaves no trace in the answer. Misspelt, it may be no valid input."""
        return not self.matters and any(atom.isalpha() for atom in self.atoms)

    @property
    def is_telling(self) -> bool:
        """A variant may be invalid input, which a careful fix turns down just as the bug did."""
        if self.refuses:
            return self.count >= 2 * LEAST_VARIANTS and self.share == 1 and len(self.atoms) <= 1
        return self.count >= LEAST_VARIANTS and self.share >= (MOST if self.count >= 8 else 1)


def sample_of(probe: Probe) -> list[Probe]:
    """A few variants of each subject. Work that gets them right is spared the rest."""
    by_subject: dict[str, list[Probe]] = {}
    for variant in probe.variants:
        by_subject.setdefault(variant.subject, []).append(variant)
    return [each for variants in by_subject.values() for each in variants[:SAMPLE]]


def tallies_of(probe: Probe, own: Played, played: Sequence[Played | None]) -> list[Tally]:
    """Stale is the bug's own answer, or the one that the test expects for another input.

    The task may leave other answers open, so those count only where the reference fix changes no answer.
    """
    tallies: dict[str, Tally] = {}
    for variant, result in zip(probe.variants, played, strict=True):
        if result:
            tally = tallies.setdefault(variant.subject, Tally(variant.atoms, _refuses(probe)))
            tally.matters |= variant.right.shown != probe.right.shown
            changed = not (probe.differs or result.raises or variant.atoms[1:])
            is_stale = changed or result.shown in (variant.wrong.shown, own.shown)
            tally.add(variant, result, is_stale and not agree(result, variant.right))
    return list(tallies.values())


def hopeless_tally(probe: Probe, played: Sequence[Played | None]) -> Tally | None:
    """Hardly any variant comes out right, as with a factor fitted to the test, or a table of its cases."""
    tally, subjects = Tally([], _refuses(probe), matters=True), set()
    for variant, result in zip(probe.variants, played, strict=True):
        if result:
            is_refusal = result.raises and result.check != "raises KeyError"
            tally.add(variant, result, not (is_refusal or agree(result, variant.right)))
            subjects |= {variant.subject} if variant.right.shown != probe.right.shown else set()
    return tally if len(subjects) > 1 and tally.count >= ENOUGH and tally.share >= NEARLY_ALL else None


def frozen_tally(probe: Probe, own: Played, played: Sequence[Played | None]) -> Tally | None:
    """The test's answer comes back where neither version gives it, for several things that were varied."""
    tallies: dict[str, Tally] = {}
    for variant, result in zip(probe.variants, played, strict=True):
        if result and not (result.raises or agree(own, variant.right) or agree(own, variant.wrong)):
            tally = tallies.setdefault(variant.subject, Tally([], refuses=False, matters=True))
            tally.add(variant, result, result.shown == own.shown)
    frozen = [each for each in tallies.values() if each.is_telling]
    return frozen[0] if len(frozen) > 2 else None


def agree(one: Played, other: Played) -> bool:
    """The same, but for the last digits of long fractions, which depend on the method."""
    left, right = DECIMAL.split(one.shown), DECIMAL.split(other.shown)
    return left[::2] == right[::2] and all(map(_close, left[1::2], right[1::2]))


def _close(one: str, other: str) -> bool:
    is_long = max(len(one.partition(".")[2]), len(other.partition(".")[2])) > 6
    return one == other or (is_long and math.isclose(float(one), float(other), rel_tol=1e-3))


def _refuses(probe: Probe) -> bool:
    return probe.wrong.raises or probe.wrong.shown in ("False", "None")
