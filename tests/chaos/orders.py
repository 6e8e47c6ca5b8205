"""The work, and the policy that it runs under."""

from collections import defaultdict
from dataclasses import dataclass
from random import Random

TIMEOUT_SECONDS = 6
REVIEWED_OVER, LARGEST = 500, 900
PAYEES = 10
# So that each payee's limit is reached late in a run of any length.
LIMIT_FOR_EACH_ORDER = 20
LINES_PER_BATCH = 10

# `pay` has a verify. After `wire` an operator has to look. `card` has a verify, and is hosted.
PAYMENTS = ("pay", "wire", "card")
PATH_SHARES = {"plain": 0.7, "line": 0.2, "rerun": 0.1}
# These faults come while payments of the process that they hit are in flight.
HOST_FAULTS = ("kill_the_host", "freeze_the_host")
CUTS = ("drop_a_workers_packets", "reset_a_workers_connections")
# These come while orders wait for their reviewer.
PATCH, CORRECTION = DEPLOYS = ("deploy_a_patch", "deploy_a_correction")
# Whom the app would pay for an order that waits for a correction.
WRONG_PAYEE = "a closed account"


@dataclass(frozen=True)
class Order:
    number: int
    to: str
    amount: int
    by: str
    is_in_stock: bool
    is_approved: bool
    # One of PATH_SHARES, or the name of the fault that the order is there to meet.
    path: str = "plain"

    @property
    def needs_review(self):
        return self.path == "line" or self.amount > REVIEWED_OVER

    @property
    def is_wanted(self):
        return self.is_in_stock and (self.is_approved or not self.needs_review)


def draw(count, faults, seed):
    """Return the orders, and for each fault the tasks that come before it, as lists of orders."""
    dice, orders, rounds = Random(seed), [], [[] for _ in faults]
    batches = defaultdict(list)
    for number in range(count):
        place = number * len(faults) // count
        orders.append(order := _draw_one(dice, number, faults[place]))
        if order.path != "line":
            rounds[place].append([order])
            continue
        # A batch is submitted in the round of its first line.
        if len(batches[order.by]) % LINES_PER_BATCH == 0:
            batches[order.by] = []
            rounds[place].append(batches[order.by])
        batches[order.by].append(order)
    return orders, rounds


def _draw_one(dice, number, fault):
    (path,) = dice.choices(list(PATH_SHARES), PATH_SHARES.values())
    to, by = f"payee-{dice.randrange(PAYEES)}", dice.choice(["pay", *PAYMENTS])
    is_large = dice.random() < 0.15
    if fault in HOST_FAULTS + CUTS + DEPLOYS and number % 2:
        # They have a payee of their own, whose limit the other orders cannot have used up.
        path, to, is_large = fault, f"payee-{fault}", fault in DEPLOYS
        if fault not in DEPLOYS:
            by = "card" if fault in HOST_FAULTS else dice.choice(["pay", "wire"])
    amount = dice.randint(*(REVIEWED_OVER + 1, LARGEST) if is_large else (1, REVIEWED_OVER))
    is_in_stock = path == "line" or dice.random() > 0.1
    return Order(number, to, amount, by, is_in_stock, dice.random() > 0.2, path)


def policy(count):
    return f"""
rules:
  - name: small
    match: {{tool: {list(PAYMENTS)}, amount_at_most: {REVIEWED_OVER} USD}}
    then: allow
limits:
  - name: each payee
    tool: {list(PAYMENTS)}
    amount: {LIMIT_FOR_EACH_ORDER * count} USD
    per: day
    by: to
    over: deny
breakers: {{cool_down: 2s}}
"""
