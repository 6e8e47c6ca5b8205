"""The shop's own process, which serves the hosted tool: python -m tests.chaos.host"""

import logging

from agentops_gate import Gate, NotDone, current_go_ahead

from tests.chaos import bank

host = Gate().host()


@host.tool
def card(order: int, to: str, amount: dict) -> str:
    bank.ask_in_attempt(current_go_ahead(), "card", order, to=to, amount=int(amount["amount"]))
    return "done"


@card.verify
def find(order: int) -> str:
    if not bank.ask_in_attempt(current_go_ahead(), "find", order):
        raise NotDone
    return "done"


@card.compensate
def undo(result: str, order: int) -> str:
    bank.ask_in_attempt(current_go_ahead(), "card.undo", order)
    return "done"


if __name__ == "__main__":
    # Every lost reply would be logged with its traceback.
    logging.basicConfig(level=logging.ERROR)
    host.serve(threads=16)
