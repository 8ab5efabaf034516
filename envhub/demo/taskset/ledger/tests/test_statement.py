from ledger.statement import format_amount


def test_thousands():
    assert format_amount(123450) == "1,234.50"


def test_refund():
    assert format_amount(-1250) == "-12.50"
