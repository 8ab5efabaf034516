def minutes(clock):
    hours, _, rest = clock.partition(":")
    return int(hours) * 60 + int(rest)


def length(start, end):
    """Minutes from the start of a shift to its end."""
    return minutes(end) - minutes(start)
