"""The checker notices each kind of breach in a ledger that is otherwise clean."""

from dataclasses import replace

import pytest

from tests.chaos.checking import breaches
from tests.chaos.orders import Order

ORDERS = [Order(n, f"payee-{n}", 10, "pay", True, True) for n in range(50)]
ORDERS[0] = replace(ORDERS[0], amount=600)


def entry(order, op):
    payment = {"to": order.to, "amount": order.amount} if op == "pay" else {}
    return {"op": op, "order": order.number, "at": 100, "deadline": 105} | payment


def found(**changed):
    clean = {
        "orders": ORDERS,
        "states": dict.fromkeys(range(50), "completed"),
        "ledger": LEDGER,
        "approved_at": {0: 90},
        "halts": [(10, 20)],
    }
    return {promise for promise, _ in breaches(**clean | changed)}


LEDGER = [entry(order, op) for order in ORDERS for op in ("hold", "pay")]
LARGE = replace(ORDERS[0], amount=1301)


def test_a_clean_ledger_passes():
    assert found() == set()


@pytest.mark.parametrize(
    ("promise", "changed"),
    [
        ("lost", {"ledger": LEDGER[:-1]}),
        ("lost", {"states": dict.fromkeys(range(49), "completed") | {49: "waiting"}}),
        ("doubled", {"ledger": [*LEDGER, LEDGER[-1]]}),
        ("unapproved", {"approved_at": {0: 101}}),
        ("started while halted", {"halts": [(98, 100)]}),
        ("over a limit", {"orders": [LARGE, *ORDERS[1:]], "ledger": [entry(LARGE, "pay")]}),
        ("not as ordered", {"ledger": [*LEDGER[:-1], LEDGER[-1] | {"to": "a stranger"}]}),
        ("not as ordered", {"orders": [*ORDERS[:-1], replace(ORDERS[-1], is_in_stock=False)]}),
        ("given up", {"ledger": [], "states": dict.fromkeys(range(50), "failed")}),
    ],
)
def test_a_breach_is_named(promise, changed):
    assert promise in found(**changed)
