def format_amount(cents):
    """Format cents for a statement, such as 1,234.50."""
    units, rest = divmod(cents, 100)
    return f"{units:,}.{rest:02d}"
