from calc import add, halve


def test_add():
    assert add(2, 3) == 5


def test_halve_odd():
    assert halve(3) == 1.5


def test_halve_even():
    assert halve(4) == 2
