"""Counts how often a run took each path, so that it cannot pass by leaving one out."""

from bisect import bisect
from collections import Counter
from itertools import chain, pairwise
from typing import NamedTuple

from tests.chaos.checking import admitted_at, approved_at
from tests.chaos.orders import CORRECTION, CUTS, DEPLOYS, HOST_FAULTS, PATCH, PAYMENTS
from tests.chaos.processes import REMOTE_WORKER

# With so many orders drawn for a path, the run has to take it. Some paths take lucky timing too.
ENOUGH, ENOUGH_WITH_LUCK = 5, 100


class Path(NamedTuple):
    times_taken: int
    orders_drawn: int
    enough: int = ENOUGH

    @property
    def is_missed(self):
        return self.times_taken == 0 and self.orders_drawn >= self.enough


def count(orders, ledger, records):
    """Return each path by its name."""
    drawn = Counter(order.path for order in orders if order.is_wanted)
    payments = [entry for entry in ledger if entry["op"] in PAYMENTS]
    paths = _of_batches(orders, payments, records, drawn)
    paths["payments by the host"] = Path(
        sum(entry["caller"] == "host" for entry in payments),
        sum(order.by == "card" and order.is_wanted for order in orders),
    )
    for fault in HOST_FAULTS + CUTS:
        caller = REMOTE_WORKER if fault in CUTS else "host"
        own = [entry for entry in payments if entry["caller"] == caller]
        paths[f"payments in flight at {fault}"] = Path(
            _in_flight(own, records.struck_at[fault]), drawn[fault]
        )
    paths["failed tasks run again"] = Path(records.reruns["failure"], drawn["rerun"])
    return paths | _of_deploys(orders, ledger, records, drawn)


def _of_batches(orders, payments, records, drawn):
    lines = [entry for entry in payments if orders[entry["order"]].path == "line"]
    faults = sorted(chain(*records.struck_at.values()))
    interrupted = sum(_any_between(faults, approved_at(e, records), e["at"]) for e in lines)
    to_drop = sum(order.path == "line" and not order.is_approved for order in orders)
    return {
        "lines paid": Path(len(lines), drawn["line"]),
        "lines dropped": Path(len(records.dropped), to_drop),
        "lines with a fault between approval and payment": Path(
            interrupted, drawn["line"], ENOUGH_WITH_LUCK
        ),
    }


def _of_deploys(orders, ledger, records, drawn):
    held_at = {entry["order"]: entry["at"] for entry in ledger if entry["op"] == "hold"}
    paid_at = {entry["order"]: entry["at"] for entry in ledger if entry["op"] in PAYMENTS}
    insured = {entry["order"] for entry in ledger if entry["op"] == "insure"}
    the_old_way = sum(
        _any_between(records.struck_at[PATCH], held_at[number], paid_at[number])
        for number in (held_at.keys() & paid_at.keys()) - insured
    )
    # Only orders that are submitted after a patch are sure to take the new way.
    last_before = [a for a, b in pairwise(orders[1::2]) if a.path == PATCH and b.path != PATCH]
    later = orders[last_before[0].number + 1 :] if last_before else []
    deploys = sorted(chain(*(records.struck_at[kind] for kind in DEPLOYS)))
    by_workers = [entry for entry in ledger if entry["caller"] != "host"]
    return {
        "effects in flight at a deploy": Path(
            _in_flight(by_workers, deploys), drawn[PATCH] + drawn[CORRECTION], ENOUGH_WITH_LUCK
        ),
        "orders that kept the old way at a patch": Path(the_old_way, drawn[PATCH]),
        "orders that took the new way": Path(len(insured), sum(o.path != "line" for o in later)),
        "tasks run again on corrected code": Path(records.reruns["code"], drawn[CORRECTION]),
    }


def _in_flight(entries, moments):
    return sum(_any_between(moments, admitted_at(entry), entry["at"]) for entry in entries)


def _any_between(moments, since, until):
    return bisect(moments, since) < bisect(moments, until)
