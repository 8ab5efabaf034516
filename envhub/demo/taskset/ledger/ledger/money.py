def split(cents, people):
    """Share an amount as evenly as whole cents allow."""
    if people < 1:
        raise ValueError("at least one person must pay")
    share = cents // people
    return [share] * people


def total(shares):
    return sum(shares)
