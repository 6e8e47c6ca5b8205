"""Refunds an order. Put calls to your own systems in the tools."""

from dataclasses import dataclass

from agentops import Money, Permanent, Run, current_step, tool, workflow


@dataclass
class Order:
    customer: str
    total: Money


ORDERS = {"A-100": Order("customer@example.com", Money("42.00", "USD"))}


@tool(effect="read", summary="Look up order {number}")
def find_order(number: str) -> Order:
    """Look an order up.

    Args:
        number: Order number

    Returns:
        Order
    """
    if number not in ORDERS:
        raise Permanent(f"there is no order {number}")
    return ORDERS[number]


# It waits for a reviewer, and runs once for each order.
@tool(effect="once", amount="amount", unique="order", summary="Refund {amount} for {order}")
def refund(order: str, amount: Money) -> str:
    """Send a customer's money back.

    Args:
        order: Order number
        amount: Amount

    Returns:
        Refund receipt
    """
    return f"refund-{current_step().idempotency_key[:8]}"


@refund.compensate
def withdraw_refund(receipt: str) -> None:
    print(f"Withdrawing {receipt}")


@tool(effect="idempotent", category="user_output", summary="Email {to}: {text}")
def send_email(to: str, text: str) -> None:
    """Send an email.

    Args:
        to: Recipient
        text: Message
    """
    print(f"To {to}: {text}")


@workflow(summary="Refund order {number}")
def refund_order(run: Run, number: str) -> str:
    """Refund an order in full, and tell the customer. Try A-100.

    Args:
        number: Order number
    """
    order = find_order(number)
    receipt = refund(number, order.total)
    with run.optional("tell the customer"):
        send_email(order.customer, f"We have refunded {order.total}.")
    return receipt
