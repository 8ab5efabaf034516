"""Template filters that every page has."""

from django import template

register = template.Library()
NOTHING = "–"


@register.filter
def percent(value: float | None, digits: int = 1) -> str:
    return f"{value:.{digits}%}" if isinstance(value, int | float) else NOTHING


@register.filter
def score(value: float | None) -> str:
    return f"{round(value, 3):g}" if isinstance(value, int | float) else NOTHING


@register.filter
def dollars(value: float | None) -> str:
    if not isinstance(value, int | float):
        return NOTHING
    return f"${value:.4f}" if 0 < value < 0.01 else f"${value:,.2f}"


@register.filter
def duration(seconds: float | None) -> str:
    if not isinstance(seconds, int | float):
        return NOTHING
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
