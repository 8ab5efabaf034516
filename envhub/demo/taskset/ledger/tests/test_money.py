import pytest

from ledger.money import split


def test_even_split():
    assert split(900, 3) == [300, 300, 300]


def test_nobody_pays():
    with pytest.raises(ValueError):
        split(100, 0)


def test_no_cent_is_lost():
    assert split(1000, 3) == [334, 333, 333]
