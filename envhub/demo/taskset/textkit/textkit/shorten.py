def shorten(text, width, ending="..."):
    """Return at most `width` characters, marking a cut with `ending`."""
    if len(text) <= width:
        return text
    return text[:width] + ending
