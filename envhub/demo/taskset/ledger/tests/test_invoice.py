from ledger.invoice import Invoice


def test_total():
    invoice = Invoice("bakery", [("flour", 450), ("yeast", 120)])
    assert invoice.total() == 570
