"""A payments desk: tools that touch the world, and workflows that call them."""

import os
from dataclasses import dataclass
from pathlib import Path

from agentops import Money, Permanent, Run, current_step, tool, workflow
from agentops.demo import bank


@dataclass(frozen=True)
class Invoice:
    account: str
    contact: str
    total: Money
    ordered: Money


INVOICES = {
    number: Invoice(
        account, f"billing@{account}.example", Money(total, "USD"), Money(ordered, "USD")
    )
    for number, account, total, ordered in [
        ("INV-1001", "harbour-paper", "1250.00", "1250.00"),
        ("INV-1002", "ridge-freight", "18400.00", "18400.00"),
        ("INV-1003", "lantern-print", "960.00", "690.00"),
        ("INV-1004", "meadow-catering", "312.75", "312.75"),
        ("INV-1005", "summit-cranes", "480000.00", "480000.00"),
    ]
}


@tool(effect="read", summary="Look up invoice {number}")
def fetch_invoice(number: str) -> Invoice:
    if number not in INVOICES:
        raise Permanent(f"there is no invoice {number}")
    return INVOICES[number]


@tool(effect="read", summary="Read the balance")
def read_balance() -> Money:
    return Money(bank.balance(), bank.CURRENCY)


# The bank would pay a repeat, so this is `once`: after a crash a person is asked, not the bank.
@tool(effect="once", amount="amount", timeout=10, settle=5, summary="Pay {amount} to {to}")
def transfer(to: str, amount: Money) -> str:
    try:
        return bank.send(to, amount.amount, amount.currency, current_step().idempotency_key)
    except bank.Declined as declined:
        # Only an error raised on purpose tells the engine that nothing happened.
        raise Permanent(str(declined)) from declined


# A repeat writes the same file again, so this is `idempotent` and is simply retried.
@tool(effect="idempotent", category="user_output", summary="Email {to}: {text}")
def send_email(to: str, text: str) -> None:
    outbox = Path(os.environ["AGENTOPS_HOME"]) / "demo-outbox"
    outbox.mkdir(exist_ok=True)
    (outbox / f"{current_step().idempotency_key}.txt").write_text(f"{to}\n\n{text}\n", "utf-8")


@workflow
def pay_invoice(run: Run, number: str) -> str:
    """Pay an invoice and tell the supplier. Try INV-1004, or INV-1005, which the bank declines."""
    invoice = fetch_invoice(number)
    if invoice.total == invoice.ordered:
        reason, confidence = f"{number} matches its order.", 0.95
    else:
        reason, confidence = f"{number} differs from its order of {invoice.ordered}.", 0.4
    with run.because(reason, confidence=confidence):
        receipt = transfer(invoice.account, invoice.total)
    with run.optional("tell the supplier"):
        send_email(invoice.contact, f"{number} is paid, receipt {receipt}")
    return receipt


@workflow
def send_payment(run: Run, to: str, amount: Money) -> str:
    """Pay any account. The amount is written like 25.00 USD."""
    return transfer(to, amount)


@workflow
def check_balance(run: Run) -> Money:
    """Read the balance. Reading needs no approval."""
    return read_balance()
