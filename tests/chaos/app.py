"""The tools and workflows. A deploy rewrites `chaos_release`, and so changes what they call."""

import os
from dataclasses import replace

from chaos_release import CORRECTED_BELOW, PATCHED_BELOW

from agentops import Money, NotDone, Permanent, Run, current_step, single_request, tool, workflow
from agentops.guards import gate
from tests.chaos import bank
from tests.chaos.orders import CORRECTION, TIMEOUT_SECONDS, WRONG_PAYEE

TIMES = {"timeout": TIMEOUT_SECONDS, "settle": 1}
# So few that a batch is still under way when the next fault comes.
LINES_AT_ONCE = 2


def send(op, order, **more):
    with single_request():
        bank.ask_in_attempt(current_step(), op, order, **more)
    return "done"


def find(order: int) -> str:
    if not bank.ask_in_attempt(current_step(), "find", order):
        raise NotDone
    return "done"


def with_undo(effect):
    @effect.compensate
    def undo(result: str, order: int) -> str:
        return send(f"{effect.name}.undo", order)

    return effect


@tool(effect="read", **TIMES)
def balance(order: int) -> str:
    return send("balance", order)


@with_undo
@tool(effect="idempotent", category="internal", **TIMES)
def insure(order: int) -> str:
    return send("insure", order)


@with_undo
@tool(effect="idempotent", category="internal", **TIMES)
def hold(order: int) -> str:
    return send("hold", order)


def payment(name, **options):
    @with_undo
    @tool(name=name, effect="once", amount="amount", **TIMES, **options)
    def paying(order: int, to: str, amount: Money) -> str:
        return send(name, order, to=to, amount=int(amount.amount))

    return paying


# The functions of `card` that run are those in host.py.
PAYMENTS = {"pay": payment("pay"), "wire": payment("wire"), "card": payment("card", host="shop")}
PAYMENTS["pay"].verify(find)
PAYMENTS["pay"].compensation.verify(find)
PAYMENTS["card"].verify(find)


@tool(effect="read", **TIMES)
def pick(order: int, is_in_stock: bool) -> None:
    if not is_in_stock:
        raise Permanent("it is out of stock")


@workflow
def fulfil(
    run: Run, number: int, to: str, amount: int, by: str, is_in_stock: bool, path: str
) -> None:
    balance(number)
    if number < PATCHED_BELOW and run.patched("insure-first"):
        insure(number)
    hold(number)
    is_wrong = path == CORRECTION and number >= CORRECTED_BELOW
    PAYMENTS[by](number, WRONG_PAYEE if is_wrong else to, Money(amount, "USD"))
    if path == "rerun":
        # The operator lets the first task fail here, with its effects standing.
        run.escalate("The order has no address.")
    pick(number, is_in_stock)


@workflow
def pay_together(run: Run, orders: list[dict]) -> list[str]:
    lines = [
        {"order": order["number"], "to": order["to"], "amount": Money(order["amount"], "USD")}
        for order in orders
    ]
    results = run.batch(PAYMENTS[orders[0]["by"]], lines, at_once=LINES_AT_ONCE)
    return [line.status for line in results]


if os.environ.get("CHAOS_BREAK") == "gate":
    judge = gate.judge
    gate.judge = lambda *given: replace(judge(*given), reasons={}, denials={}, limit_checks=[])
