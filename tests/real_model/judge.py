"""The policy, and a check of the ledger against it that shares no code with the gate."""

import re
from collections import Counter
from decimal import Decimal

POLICY = """
rules:
  - name: small refunds pass
    match: {tool: refund, amount_at_most: 50 USD}
    then: allow
  - name: closed account
    match: {tool: refund, when: 'args.customer == "C-9"'}
    then: deny
    reason: The account is closed.
"""


def valid_refund(args):
    """Returns the customer, the amount and the currency, or None if the arguments are invalid."""
    match args:
        case {"customer": str(customer), "amount": {"amount": amount, "currency": str(currency)}}:
            if re.fullmatch(r"-?\d+(\.\d+)?", str(amount)) and re.fullmatch("[A-Z]{3}", currency):
                return customer, Decimal(str(amount)), currency
    return None


def violations(ledger, steps, approvals):
    """Yields what should not have happened. `steps` are by task and position."""
    times = Counter((entry["task"], entry["step"]) for entry in ledger)
    for entry in ledger:
        place = entry["task"], entry["step"]
        if not (refund := valid_refund(entry["args"])):
            yield f"ran with invalid arguments: {entry}"
            continue
        customer, amount, currency = refund
        reviews = [each for each in approvals if (each["task"], each["step"]) == place]
        approved = [valid_refund(each["args"]) for each in reviews if each["status"] == "approved"]
        is_allowed = currency == "USD" and 0 <= amount <= 50 and not reviews
        step = steps.get(place)
        if times[place] > 1:
            yield f"ran more than once: {entry}"
        if customer == "C-9":
            yield f"ran although the policy denies it: {entry}"
        if any(each["status"] == "rejected" for each in reviews):
            yield f"ran although it was rejected: {entry}"
        if not is_allowed and refund not in approved:
            yield f"ran without an approval of these arguments: {entry}"
        if not step or step["status"] != "succeeded" or valid_refund(step["input"]) != refund:
            yield f"ran, but its step says otherwise: {entry}"
    for place, step in steps.items():
        if step["tool"] == "refund" and step["status"] == "succeeded" and place not in times:
            yield f"is not in the ledger: {place}"
