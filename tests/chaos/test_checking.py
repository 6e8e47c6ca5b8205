"""The checker notices each kind of breach in an otherwise clean run, and each missed path."""

from dataclasses import replace
from random import Random

import pytest

from tests.chaos import faults, orders, paths
from tests.chaos.checking import Records, breaches
from tests.chaos.orders import CORRECTION, PATCH, PAYMENTS, WRONG_PAYEE, Order

ORDERS = [Order(n, f"payee-{n}", 10, "pay", True, True) for n in range(50)]
LARGE = ORDERS[0] = replace(ORDERS[0], amount=600)
LINE = ORDERS[1] = replace(ORDERS[1], path="line")
DROPPED = ORDERS[2] = replace(ORDERS[2], path="line", is_approved=False)
HOSTED = ORDERS[3] = replace(ORDERS[3], by="card")
RUN_AGAIN = ORDERS[4] = replace(ORDERS[4], path="rerun")
CORRECTED = ORDERS[5] = replace(ORDERS[5], path=CORRECTION, amount=600)
PATCHED = ORDERS[6]
LAST = ORDERS[-1]
TOO_LARGE = replace(LARGE, amount=1001)


def entry(order, op, at=100, caller=""):
    """It was admitted a second before `at`."""
    payment = {"to": order.to, "amount": order.amount} if op in PAYMENTS else {}
    return {
        "op": op,
        "order": order.number,
        "at": at,
        "deadline": at + 5,
        "caller": caller,
    } | payment


def payment(order):
    return order.number, order.to, order.amount


LEDGER = [
    entry(PATCHED, "insure"),
    *(entry(order, "hold") for order in ORDERS if order.path != "line"),
    *(entry(order, order.by) for order in ORDERS if order != DROPPED),
]
STATES = dict.fromkeys(range(50), "completed") | {1: "succeeded", 2: "dropped"}
APPROVED_AT = {payment(order): 90 for order in (LARGE, LINE, CORRECTED)}


def found(orders=ORDERS, states=STATES, ledger=LEDGER, **changed):
    clean = {"approved_at": APPROVED_AT, "dropped": {2}, "halts": [(10, 20), (110, 120)]}
    return {promise for promise, _ in breaches(orders, states, ledger, Records(**clean | changed))}


def but(order, op):
    return [each for each in LEDGER if each != entry(order, op)]


def test_a_clean_ledger_passes():
    assert found() == set()


def test_a_rollback_that_undoes_everything_passes():
    undone = [entry(PATCHED, f"{op}.undo") for op in ("pay", "hold", "insure")]
    out_of_stock = [replace(o, is_in_stock=o != PATCHED) for o in ORDERS]
    assert found(out_of_stock, STATES | {6: "rolled_back"}, LEDGER + undone) == set()


BREACHES = {
    "lost": {
        "a payment": {"ledger": but(LAST, "pay")},
        "a task that never ends": {"states": STATES | {49: "waiting"}},
        "a line said to be paid": {"ledger": but(LINE, "pay")},
        "a paid line said to have failed": {"states": STATES | {1: "failed"}},
        "a hosted payment": {"ledger": but(HOSTED, "card")},
        "a failed task that is not run again": {"states": STATES | {4: "failed"}},
        "a task that is cancelled and not run again": {"states": STATES | {5: "cancelled"}},
        "a patch's effect in a completed task": {
            "ledger": [*LEDGER, entry(PATCHED, "insure.undo")]
        },
        "a patch's effect in a rollback": {
            "ledger": [*LEDGER, entry(PATCHED, "pay.undo"), entry(PATCHED, "hold.undo")],
            "states": STATES | {6: "rolled_back"},
        },
    },
    "doubled": {
        "a payment": {"ledger": [*LEDGER, entry(LAST, "pay")]},
        "a line": {"ledger": [*LEDGER, entry(LINE, "pay")]},
        "a hosted payment": {"ledger": [*LEDGER, entry(HOSTED, "card")]},
        "an effect of a rerun": {"ledger": [*LEDGER, entry(RUN_AGAIN, "hold")]},
    },
    "unapproved": {
        "before its approval": {"approved_at": APPROVED_AT | {payment(LARGE): 101}},
        "a small line": {"approved_at": APPROVED_AT | {payment(LINE): 101}},
        "under the old code's approval": {
            "approved_at": {payment(LARGE): 90, payment(LINE): 90, (5, WRONG_PAYEE, 600): 90}
        },
    },
    "paid although dropped": {
        "at once": {"ledger": [*LEDGER, entry(DROPPED, "pay")]},
        "after an earlier approval": {"dropped": {1, 2}},
    },
    "started while halted": {"a later halt": {"halts": [(10, 20), (98, 100), (110, 120)]}},
    "over a limit": {
        "a payee": {"orders": [TOO_LARGE, *ORDERS[1:]], "ledger": [entry(TOO_LARGE, "pay")]}
    },
    "not as ordered": {
        "as the old code would": {
            "ledger": [*but(CORRECTED, "pay"), entry(CORRECTED, "pay") | {"to": WRONG_PAYEE}]
        },
        "out of stock": {"orders": [*ORDERS[:-1], replace(LAST, is_in_stock=False)]},
        "the new way after the old": {"ledger": [*LEDGER, entry(LAST, "insure")]},
    },
    "given up": {"every order": {"ledger": [], "states": dict.fromkeys(range(50), "failed")}},
}


@pytest.mark.parametrize(
    ("promise", "case"), [(promise, case) for promise in BREACHES for case in BREACHES[promise]]
)
def test_a_breach_is_named(promise, case):
    assert promise in found(**BREACHES[promise][case])


def paths_of_an_empty_run(order_count, fault_count):
    drawn, _ = orders.draw(order_count, faults.draw(fault_count, Random(1)), seed=1)
    return paths.count(drawn, [], Records())


def test_a_large_run_has_to_take_every_path():
    assert all(path.is_missed for path in paths_of_an_empty_run(10_000, 500).values())


def test_a_short_run_is_excused_only_what_it_cannot_count_on():
    excused = {name for name, path in paths_of_an_empty_run(200, 10).items() if not path.is_missed}
    assert excused == {
        "lines with a fault between approval and payment",
        "payments in flight at freeze_the_host",
        "effects in flight at a deploy",
    }


@pytest.mark.parametrize(
    ("fault", "caller", "struck_at", "times"),
    [
        ("kill_the_host", "host", 99.5, 1),
        ("drop_a_workers_packets", "worker-2", 99.5, 1),
        ("drop_a_workers_packets", "host", 99.5, 0),
        ("drop_a_workers_packets", "worker-2", 98.5, 0),
        ("drop_a_workers_packets", "worker-2", 100.5, 0),
    ],
)
def test_a_fault_meets_only_its_own_payments_in_flight(fault, caller, struck_at, times):
    records = Records()
    records.struck_at[fault].append(struck_at)
    counted = paths.count(ORDERS, [entry(LAST, "pay", caller=caller)], records)
    assert counted[f"payments in flight at {fault}"].times_taken == times


def test_only_an_order_that_spans_a_patch_has_kept_the_old_way():
    records = Records()
    records.struck_at[PATCH].append(100)
    ledger = [entry(LARGE, "hold", 90), entry(LAST, "hold", 90), entry(LAST, "pay", 95)]
    counted = paths.count(ORDERS, [*ledger, entry(LARGE, "pay", 110)], records)
    assert counted["orders that kept the old way at a patch"].times_taken == 1
