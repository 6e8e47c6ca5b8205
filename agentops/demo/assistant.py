"""The payments desk in plain language. Its model is scripted, unless AGENTOPS_MODEL names one."""

from agentops import agent, tool
from agentops.demo import desk, script

if script.real_model():
    DESCRIPTION = f"Takes requests in plain language. Try {script.EXAMPLES}"
else:
    DESCRIPTION = (
        "Its model is scripted: a few fixed rules, and no AI. Its calls and approvals are real. "
        f"Try {script.EXAMPLES} {script.HOW_TO_ADD_A_MODEL}"
    )


@tool(effect="read", summary="List the invoices")
def list_invoices() -> dict[str, desk.Invoice]:
    """Every invoice, paid or not, by its number.

    Returns:
        Invoices
    """
    return desk.INVOICES


payments_desk = agent(
    "payments_desk",
    model=script.real_model() or script.MODEL,
    description=DESCRIPTION,
    instructions="""
        You run a payments desk. Look an invoice up before you pay it, and give its number as
        the reference. If its total differs from what was ordered, ask a person what to pay.
        Say briefly why you make each payment, and end with what was and was not done.
    """,
    tools=[list_invoices, desk.fetch_invoice, desk.read_balance, desk.transfer, desk.send_email],
)
