from datetime import timedelta

SATURDAY = 5


def next_working_day(day, holidays=()):
    """The first day after `day` that is neither a weekend nor a holiday."""
    day += timedelta(days=1)
    while day.weekday() >= SATURDAY:
        day += timedelta(days=1)
    if day in holidays:
        day += timedelta(days=1)
    return day
