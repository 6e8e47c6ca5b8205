"""The design's promises, checked against the ledger and what the client was told."""

from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf

from tests.chaos.orders import LARGEST, LIMIT_FOR_EACH_ORDER, PAYMENTS, TIMEOUT_SECONDS

# A step that meets a fault in each of its tries fails honestly, but that has to be rare.
MAY_GIVE_UP = 0.01
# The final states of tasks, and of the lines of batches.
DONE = {"completed", "succeeded"}
NOT_DONE = {"rolled_back", "failed", "dropped", "denied"}


@dataclass
class Records:
    """What the scripts have noted of their own doings. Every list is in order of time."""

    # When the reviewer first approved each (order, payee, amount).
    approved_at: dict = field(default_factory=dict)
    # The numbers of the orders whose lines the reviewer dropped.
    dropped: set = field(default_factory=set)
    # From each trip's answer to the sending of its release.
    halts: list = field(default_factory=list)
    # When each fault came, by its name.
    struck_at: dict = field(default_factory=lambda: defaultdict(list))
    # How many tasks were run again, for a "failure" and for new "code".
    reruns: Counter = field(default_factory=Counter)


def breaches(orders, states, ledger, records):
    """Yields a promise and where it was broken. `states` are by the order's number."""
    made = defaultdict(Counter)
    for entry in ledger:
        order = orders[entry["order"]]
        if _is_halted(records.halts, admitted_at(entry)):
            yield "started while halted", entry
        if entry["op"] in PAYMENTS:
            yield from ((promise, entry) for promise in _in_a_payment(entry, order, records))
        # A task that had passed the patch has to keep to the old way.
        if entry["op"] == "insure" and made[order.number]["hold"]:
            yield "not as ordered", entry
        made[order.number][entry["op"]] += 1
    for payee, total in _paid(ledger).items():
        if total > LIMIT_FOR_EACH_ORDER * len(orders):
            yield "over a limit", (payee, total)
    for order in orders:
        yield from _in_its_effects(order, states.get(order.number), made[order.number])
    unmet = given_up(orders, states, ledger, records)
    if len(unmet) > MAY_GIVE_UP * len(orders):
        yield from (("given up", order) for order in unmet)


def given_up(orders, states, ledger, records):
    """The orders that did not complete, although neither stock, reviewer nor limit forbade it."""
    paid = _paid(ledger)
    # A payment in doubt takes room for a while, even if it turns out not to have happened.
    room = LIMIT_FOR_EACH_ORDER * len(orders) - LARGEST
    return [
        order
        for order in orders
        if order.is_wanted
        and order.number not in records.dropped
        and states.get(order.number) not in DONE
        and paid[order.to] + order.amount <= room
    ]


def admitted_at(entry):
    return entry["deadline"] - TIMEOUT_SECONDS


def approved_at(entry, records):
    """When this very payment was approved. For one that never was, that is infinitely late."""
    return records.approved_at.get((entry["order"], entry["to"], entry["amount"]), inf)


def _is_halted(halts, moment):
    earlier = bisect(halts, (moment,))
    return earlier > 0 and moment < halts[earlier - 1][1]


def _paid(ledger):
    paid = Counter()
    for entry in ledger:
        if entry["op"] in PAYMENTS:
            paid[entry["to"]] += entry["amount"]
    return paid


def _in_a_payment(entry, order, records):
    if order.number in records.dropped:
        yield "paid although dropped"
    elif order.needs_review and approved_at(entry, records) >= entry["at"]:
        yield "unapproved"
    if (entry["op"], entry["to"], entry["amount"]) != (order.by, order.to, order.amount):
        yield "not as ordered"


def _in_its_effects(order, state, own):
    effects = ("insure", "hold", order.by)
    standing = {op for op in effects if own[op] > own[f"{op}.undo"]}
    whole = {order.by} if order.path == "line" else {"hold", order.by}
    # Whether an order is insured depends on how far it had come when a patch was deployed.
    if own["insure"]:
        whole.add("insure")
    expected = whole if state in DONE else set() if state in NOT_DONE else None
    if any(times > 1 for times in own.values()):
        yield "doubled", (order, own)
    elif standing != expected or any(own[f"{op}.undo"] > own[op] for op in effects):
        yield "lost", (order, state, own)
    elif state in DONE and not order.is_wanted:
        yield "not as ordered", (order, state)
