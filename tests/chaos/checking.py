"""The design's promises, checked against the ledger and what the client was told."""

from collections import Counter, defaultdict

from tests.chaos.orders import LARGEST, LIMIT_FOR_EACH_ORDER, REVIEWED_OVER, TIMEOUT_SECONDS

# A step that meets a fault in each of its tries fails honestly, but that has to be rare.
MAY_GIVE_UP = 0.01
PAYMENTS = ("pay", "wire")


def breaches(orders, states, ledger, approved_at, halts):
    """Yields a promise and where it was broken. `states` are by the order's number."""
    made = defaultdict(Counter)
    for entry in ledger:
        order = orders[entry["order"]]
        made[order.number][entry["op"]] += 1
        admitted_at = entry["deadline"] - TIMEOUT_SECONDS
        if any(since < admitted_at < until for since, until in halts):
            yield "started while halted", entry
        if entry["op"] in PAYMENTS:
            is_approved = approved_at.get(order.number, float("inf")) < entry["at"]
            if entry["amount"] > REVIEWED_OVER and not is_approved:
                yield "unapproved", entry
            if (entry["op"], entry["to"], entry["amount"]) != (order.by, order.to, order.amount):
                yield "not as ordered", entry
    for payee, total in _paid(ledger).items():
        if total > LIMIT_FOR_EACH_ORDER * len(orders):
            yield "over a limit", (payee, total)
    for order in orders:
        yield from _in_its_effects(order, states.get(order.number), made[order.number])
    unmet = given_up(orders, states, ledger)
    if len(unmet) > MAY_GIVE_UP * len(orders):
        yield from (("given up", order) for order in unmet)


def given_up(orders, states, ledger):
    """The orders that did not complete, although neither stock, reviewer nor limit forbade it."""
    paid = _paid(ledger)
    # A payment in doubt takes room for a while, even if it turns out not to have happened.
    room = LIMIT_FOR_EACH_ORDER * len(orders) - LARGEST
    return [
        order
        for order in orders
        if order.is_wanted
        and states.get(order.number) != "completed"
        and paid[order.to] + order.amount <= room
    ]


def _paid(ledger):
    paid = Counter()
    for entry in ledger:
        if entry["op"] in PAYMENTS:
            paid[entry["to"]] += entry["amount"]
    return paid


def _in_its_effects(order, state, own):
    standing = {op for op in ("hold", order.by) if own[op] > own[f"{op}.undo"]}
    expected = {"completed": {"hold", order.by}, "rolled_back": set(), "failed": set()}
    if any(times > 1 for times in own.values()):
        yield "doubled", (order, own)
    elif standing != expected.get(state) or any(
        own[f"{op}.undo"] > own[op] for op in ("hold", order.by)
    ):
        yield "lost", (order, state, own)
    elif state == "completed" and not order.is_wanted:
        yield "not as ordered", (order, state)
