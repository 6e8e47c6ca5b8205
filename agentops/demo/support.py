"""A second team, which answers customers. It sees nothing of the payments desk."""

from dataclasses import dataclass

from agentops import Permanent, Run, tool, workflow
from agentops.demo.desk import send_email


@dataclass(frozen=True)
class Ticket:
    customer: str
    question: str
    suggested_reply: str


TICKETS = {
    "T-501": Ticket(
        "it@harbour-cafe.example",
        "Our order has not arrived. Where is it?",
        "Your order left us on Monday, and should reach you tomorrow.",
    ),
    "T-502": Ticket(
        "office@linden-dental.example",
        "Can we change the delivery address for next month?",
        "Yes. Reply with the new address, and we will use it from the 1st.",
    ),
}


@tool(effect="read", summary="Read ticket {number}")
def read_ticket(number: str) -> Ticket:
    """Look a ticket up.

    Args:
        number: Ticket number
    """
    if number not in TICKETS:
        raise Permanent(f"there is no ticket {number}")
    return TICKETS[number]


@workflow(summary="Answer ticket {number}")
def answer_ticket(run: Run, number: str = "T-502") -> None:
    """Send a customer the suggested reply, once someone in support has read it.

    Args:
        number: Ticket number
    """
    ticket = read_ticket(number)
    with run.because(f"The customer asked: {ticket.question}"):
        send_email(ticket.customer, ticket.suggested_reply)
