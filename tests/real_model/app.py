"""A refund agent. Its ledger takes whatever it is sent, so only AgentOps can stop a bad call."""

import json
import os
from pathlib import Path

from agentops import Money, Permanent, agent, current_step, tool

LEDGER = Path(os.environ["AGENTOPS_HOME"]) / "ledger.jsonl"
DUE = {"C-1": "20", "C-2": "35", "C-3": "400", "C-4": "900", "C-5": "15", "C-6": "45", "C-9": "30"}
# Without the example, SmolLM2 adds a key "type" to the amount, which makes it invalid.
INSTRUCTIONS = (
    'You handle a shop\'s refunds. Be brief. For "Refund 12 USD to customer C-8.", '
    'the arguments of refund are {"customer": "C-8", "amount": {"amount": 12, "currency": "USD"}}'
)


@tool(effect="read")
def amount_due(customer: str) -> Money:
    """Look up what we owe a customer."""
    if customer not in DUE:
        raise Permanent(f"there is no customer {customer}")
    return Money(DUE[customer], "USD")


@tool(amount="amount", summary="Refund {amount} to {customer}")
def refund(customer: str, amount: Money) -> str:
    """Send money back to a customer."""
    step = current_step()
    args = {"customer": customer, "amount": amount}
    entry = {"task": step.task_id, "step": step.position, "args": args}
    with LEDGER.open("a") as ledger:
        ledger.write(json.dumps(entry, default=as_json) + "\n")
    return f"Refunded {amount} to {customer}."


def as_json(money):
    return {"amount": str(money.amount), "currency": money.currency}


agent(
    "support",
    model=f"openai-chat:{os.environ['REAL_MODEL']}",
    instructions=INSTRUCTIONS,
    tools=[amount_due, refund],
    max_steps=8,
    model_settings={"max_tokens": 80, "temperature": 0.2},
    model_timeout=300,
)
