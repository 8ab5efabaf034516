import re


def slugify(title):
    """Turn a title into the last part of a URL."""
    words = re.findall(r"[a-z0-9]+", title.lower())
    return "-".join(words)
