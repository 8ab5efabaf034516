from textkit.versions import latest


def test_single_digits():
    assert latest(["1.2", "1.4", "1.3"]) == "1.4"


def test_none():
    assert latest([]) is None
