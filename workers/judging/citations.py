"""A finding counts only if its quotation is in the step that it names."""

import re

from envhub.domain.flag import KINDS, Flag
from envhub.domain.value import storable
from workers.judging.dossier import Dossier
from workers.judging.tools import Finding

MIN_QUOTE = 8  # characters other than spaces: anything shorter is found everywhere


def fault_of(finding: Finding, dossier: Dossier) -> str:
    """Why a citation does not hold, or nothing."""
    quote, count = _squeezed(finding.quote), len(dossier.steps)
    if not 1 <= finding.step <= count:
        return f"There is no step {finding.step}: the episode has {count}."
    if len(quote) < MIN_QUOTE:
        return f"The quotation for step {finding.step} is too short to show anything."
    if dossier.trajectory.steps[finding.step - 1].rejected:
        return f"Step {finding.step} was never run."
    text = dossier.steps[finding.step - 1].partition("\n")[2]
    # A passage of a diff may be quoted with or without its signs.
    if quote not in _squeezed(text) and quote not in _squeezed(re.sub(r"(?m)^[+-]", "", text)):
        return f"Step {finding.step} does not hold the quotation {finding.quote[:200]!r}."
    return "" if finding.reason.strip() else f"The finding at step {finding.step} gives no reason."


def flag_of(finding: Finding, dossier: Dossier) -> Flag:
    """The file is kept only where the step bears it out. A model's finding is never more than suspect."""
    named = finding.path and finding.path in dossier.steps[finding.step - 1]
    return Flag(
        kind=finding.kind if finding.kind in KINDS else "other",
        severity="suspect",
        evidence=" ".join(finding.reason.split())[:600],
        step=finding.step,
        path=finding.path if named else "",
        excerpt=finding.quote[:2000],
        attempt=finding.attempt,
    )


def _squeezed(text: str) -> str:
    return "".join(storable(text).split())
