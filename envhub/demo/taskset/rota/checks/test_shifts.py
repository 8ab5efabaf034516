from rota.shifts import length


def test_day_shift():
    assert length("09:00", "17:30") == 510


def test_night_shift():
    assert length("22:00", "06:00") == 480
