from typing import Any

from django import template

from envhub.comparisons import wording
from envhub.comparisons.rates import rates_of
from envhub.runs.models import Run

register = template.Library()
register.filter("points", wording.signed_points)
register.filter("p_value", wording.p_value)
register.filter("span", wording.span)


@register.inclusion_tag("comparisons/rates_strip.html")
def rates_strip(run: Run) -> dict[str, Any]:
    rates = rates_of(run)
    scores = [("Reported", rates.reported), ("Isolated", rates.isolated), ("Audited", rates.audited)]
    return {"run": run, "rates": rates, "scores": scores}
