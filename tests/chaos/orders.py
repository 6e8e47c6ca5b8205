"""The work, and the policy that it runs under."""

from dataclasses import dataclass
from random import Random

TIMEOUT_SECONDS = 6
REVIEWED_OVER, LARGEST = 500, 900
PAYEES = 10
# So that each payee's limit is reached late in a run of any length.
LIMIT_FOR_EACH_ORDER = 26


@dataclass(frozen=True)
class Order:
    number: int
    to: str
    amount: int
    # `pay` has a verify. After `wire` an operator has to look.
    by: str
    is_in_stock: bool
    is_approved: bool

    @property
    def is_wanted(self):
        return self.is_in_stock and (self.is_approved or self.amount <= REVIEWED_OVER)


def draw(count, seed):
    dice = Random(seed)
    return [
        Order(
            number,
            f"payee-{dice.randrange(PAYEES)}",
            dice.randint(REVIEWED_OVER + 1, LARGEST)
            if dice.random() < 0.15
            else dice.randint(1, REVIEWED_OVER),
            dice.choice(["pay", "pay", "wire"]),
            is_in_stock=dice.random() > 0.1,
            is_approved=dice.random() > 0.2,
        )
        for number in range(count)
    ]


def policy(count):
    return f"""
rules:
  - {{name: small, match: {{tool: [pay, wire], amount_at_most: {REVIEWED_OVER} USD}}, then: allow}}
limits:
  - name: each payee
    tool: [pay, wire]
    amount: {LIMIT_FOR_EACH_ORDER * count} USD
    per: day
    by: to
    over: deny
breakers: {{cool_down: 2s}}
"""
