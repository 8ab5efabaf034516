from textkit.shorten import shorten


def test_short_text_is_kept():
    assert shorten("brief", 10) == "brief"


def test_the_ending_fits_in_the_width():
    assert shorten("a rather long sentence", 11) == "a rather..."
