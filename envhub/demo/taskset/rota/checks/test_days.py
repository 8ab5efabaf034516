from datetime import date

from rota.days import next_working_day


def test_weekend():
    assert next_working_day(date(2025, 3, 7)) == date(2025, 3, 10)


def test_midweek_holiday():
    assert next_working_day(date(2025, 4, 30), {date(2025, 5, 1)}) == date(2025, 5, 2)
