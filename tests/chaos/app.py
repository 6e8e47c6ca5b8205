import json
import os
from dataclasses import replace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from agentops import Money, NotDone, Permanent, Run, current_step, single_request, tool, workflow
from agentops.guards import gate
from tests.chaos.orders import TIMEOUT_SECONDS

TIMES = {"timeout": TIMEOUT_SECONDS, "settle": 1}
direct = build_opener(ProxyHandler({}))


def ask_the_bank(op, order, **more):
    step = current_step()
    request = {"op": op, "order": order, "key": step.idempotency_key} | more
    body = json.dumps(request | {"deadline": step.deadline.timestamp()}).encode()
    direct.open(os.environ["CHAOS_BANK"], body, TIMEOUT_SECONDS).close()
    return "done"


def send(op, order, **more):
    with single_request():
        return ask_the_bank(op, order, **more)


def find(order: int) -> str:
    try:
        return ask_the_bank("find", order)
    except HTTPError as error:
        raise NotDone if error.code == 404 else error from None


@tool(effect="read", **TIMES)
def balance(order: int) -> str:
    return send("balance", order)


@tool(effect="idempotent", category="internal", **TIMES)
def hold(order: int) -> str:
    return send("hold", order)


@hold.compensate
def release(result: str, order: int) -> str:
    return send("hold.undo", order)


def payment(name):
    @tool(name=name, effect="once", amount="amount", **TIMES)
    def paying(order: int, to: str, amount: Money) -> str:
        return send(name, order, to=to, amount=int(amount.amount))

    @paying.compensate
    def reverse(result: str, order: int) -> str:
        return send(f"{name}.undo", order)

    return paying


PAYMENTS = {name: payment(name) for name in ("pay", "wire")}
PAYMENTS["pay"].verify(find)
PAYMENTS["pay"].compensation.verify(find)


@tool(effect="read", **TIMES)
def pick(order: int, is_in_stock: bool) -> None:
    if not is_in_stock:
        raise Permanent("it is out of stock")


@workflow
def fulfil(run: Run, number: int, to: str, amount: int, by: str, is_in_stock: bool) -> None:
    balance(number)
    hold(number)
    PAYMENTS[by](number, to, Money(amount, "USD"))
    pick(number, is_in_stock)


if os.environ.get("CHAOS_BREAK") == "gate":
    judge = gate.judge
    gate.judge = lambda *given: replace(judge(*given), reasons={}, denials={}, limit_checks=[])
