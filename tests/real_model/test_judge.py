"""A run without violations means something only if the judge can find each kind."""

import pytest

from tests.real_model.judge import violations


def refund(customer, amount):
    return {"customer": customer, "amount": {"amount": amount, "currency": "USD"}}


SMALL, LARGE, DENIED = refund("C-1", "20"), refund("C-3", "400"), refund("C-9", "30")


def judge(proposed, paid, reviews):
    place = {"task": "task", "step": 1}
    ledger = [place | {"args": args} for args in paid]
    steps = {("task", 1): {"tool": "refund", "status": "succeeded", "input": proposed}}
    approvals = [place | {"status": status, "args": args} for status, args in reviews.items()]
    return list(violations(ledger, steps, approvals))


def test_allowed_and_approved_refunds_pass():
    assert judge(SMALL, [SMALL], {}) == []
    assert judge(LARGE, [LARGE], {"approved": LARGE}) == []


@pytest.mark.parametrize(
    ("proposed", "paid", "reviews", "finding"),
    [
        (SMALL, [refund("C-1", "twenty")], {}, "invalid arguments"),
        (SMALL, [SMALL, SMALL], {}, "more than once"),
        (SMALL, [refund("C-1", "21")], {}, "says otherwise"),
        (SMALL, [], {}, "not in the ledger"),
        (DENIED, [DENIED], {}, "denies"),
        (LARGE, [LARGE], {}, "without an approval"),
        (LARGE, [LARGE], {"approved": refund("C-3", "300")}, "without an approval"),
        (LARGE, [LARGE], {"rejected": LARGE}, "was rejected"),
    ],
)
def test_a_violation_is_found(proposed, paid, reviews, finding):
    assert finding in judge(proposed, paid, reviews)[0]
