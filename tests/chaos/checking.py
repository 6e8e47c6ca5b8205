"""The design's promises, checked against the ledger and what the client was told."""

from collections import Counter, defaultdict

from tests.chaos.orders import LIMIT_FOR_EACH_ORDER, REVIEWED_OVER, TIMEOUT_SECONDS


def breaches(orders, states, ledger, approved_at, halts):
    """Yields a promise and where it was broken. `states` are by the order's number."""
    made, paid = defaultdict(Counter), Counter()
    for entry in ledger:
        order = orders[entry["order"]]
        made[order.number][entry["op"]] += 1
        admitted_at = entry["deadline"] - TIMEOUT_SECONDS
        if any(since < admitted_at < until for since, until in halts):
            yield "started while halted", entry
        if entry["op"] == order.by:
            paid[entry["to"]] += entry["amount"]
            is_approved = approved_at.get(order.number, float("inf")) < entry["at"]
            if entry["amount"] > REVIEWED_OVER and not is_approved:
                yield "unapproved", entry
    for payee, total in paid.items():
        if total > LIMIT_FOR_EACH_ORDER * len(orders):
            yield "over a limit", (payee, total)
    for order in orders:
        own, state = made[order.number], states.get(order.number)
        standing = {op for op in ("hold", order.by) if own[op] > own[f"{op}.undo"]}
        expected = {"completed": {"hold", order.by}, "rolled_back": set(), "failed": set()}
        if any(times > 1 for times in own.values()):
            yield "doubled", (order, own)
        elif standing != expected.get(state) or any(
            own[f"{op}.undo"] > own[op] for op in ("hold", order.by)
        ):
            yield "lost", (order, state, own)
