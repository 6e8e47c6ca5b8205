from decimal import Decimal


def test_the_ledger_lists_payments_and_marks_those_recalled(demo):
    bank, Transfer = demo.bank.main, demo.bank.Transfer
    first = bank.send("alice", Decimal("90.00"), "USD", "key-1", attempt=1)
    second = bank.send("bob", Decimal("0.05"), "USD", "key-2", attempt=1)
    bank.recall(first, attempt=1)
    assert bank.transfers() == [
        Transfer(first, "alice", Decimal("90.00"), is_recalled=True),
        Transfer(second, "bob", Decimal("0.05"), is_recalled=False),
    ]
    assert demo.bank.reserve.transfers() == []
