"""The payments desk in plain language, if AGENTOPS_MODEL names a model."""

import os
from typing import Annotated

from pydantic import AfterValidator

from agentops import Run, agent, tool, workflow
from agentops.demo import desk

MODEL = os.environ.get("AGENTOPS_MODEL", "").strip()
HOW_TO_ADD_A_MODEL = (
    "The payments desk has no model, so it takes no requests in plain language. To add one, start "
    "the demo with AGENTOPS_MODEL=openai:gpt-4o and OPENAI_API_KEY set, or with "
    "AGENTOPS_MODEL=ollama:NAME and OLLAMA_BASE_URL"
)


@tool(effect="read", summary="List the invoices")
def list_invoices() -> dict[str, desk.Invoice]:
    """Every invoice, paid or not, by its number."""
    return desk.INVOICES


def _refuse(prompt: str) -> str:
    raise ValueError(HOW_TO_ADD_A_MODEL)


def _without_a_model(run: Run, prompt: Annotated[str, AfterValidator(_refuse)]) -> None: ...


if MODEL:
    payments_desk = agent(
        "payments_desk",
        model=MODEL,
        description='Takes requests in plain language. Try "Pay Meadow Catering and tell them".',
        instructions="""
            You run a payments desk. Look an invoice up before you pay it, and give its number as
            the reference. If its total differs from what was ordered, ask a person what to pay.
            Say briefly why you make each payment, and end with what was and was not done.
        """,
        tools=[
            list_invoices,
            desk.fetch_invoice,
            desk.read_balance,
            desk.transfer,
            desk.send_email,
        ],
    )
else:
    # The workflow is listed all the same, and says how to add a model when someone starts it.
    _without_a_model.__doc__ = f"{HOW_TO_ADD_A_MODEL}."
    workflow(_without_a_model, name="payments_desk")
