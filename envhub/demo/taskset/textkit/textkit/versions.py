def latest(versions):
    """The newest of some dotted version numbers."""
    if not versions:
        return None
    return max(versions)
