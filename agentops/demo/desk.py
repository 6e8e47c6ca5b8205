"""A payments desk: tools that touch the world, and workflows that call them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from agentops import Money, NotDone, Permanent, Retry, Run, Transient, current_step, tool, workflow
from agentops.demo import bank, documents, mail, suppliers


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
        ("INV-1006", "orchard-cleaning", "540.00", "540.00"),
        ("INV-1007", "compass-couriers", "86.20", "86.20"),
        *suppliers.INVOICES,
    ]
}


@tool(effect="read", summary="Look up invoice {number}")
def fetch_invoice(number: str) -> Invoice:
    """An invoice, by a number such as INV-1004.

    Args:
        number: Invoice number

    Returns:
        Invoice
    """
    if number not in INVOICES:
        raise Permanent(f"there is no invoice {number}")
    return INVOICES[number]


@dataclass(frozen=True)
class DueInvoice:
    number: str
    account: str
    total: Money


@tool(effect="read", summary="List the invoices that are due")
def list_due_invoices() -> list[DueInvoice]:
    """The invoices that the ledger has down for this month's run.

    Returns:
        Invoices
    """
    return [
        DueInvoice(number, account, Money(total, "USD"))
        for number, account, total in suppliers.MONTH_END
    ]


@tool(effect="read", summary="Read the balance")
def read_balance() -> Money:
    """What the main account holds.

    Returns:
        Balance
    """
    return Money(bank.main.balance(), bank.CURRENCY)


@tool(effect="read", summary="Read the statement of the {account} account")
def read_statement(account: Literal["main", "reserve"]) -> list[bank.Transfer]:
    """Every payment from an account, as its bank has recorded it.

    Args:
        account: Account

    Returns:
        Payments
    """
    return (bank.main if account == "main" else bank.reserve).transfers()


@contextmanager
def refusals() -> Iterator[None]:
    """Turn the bank's refusals into the errors that tell the engine that nothing happened."""
    try:
        yield
    except bank.Declined as declined:
        raise Permanent(str(declined)) from declined
    except bank.Busy as busy:
        raise Transient(str(busy)) from busy


def send_from(payer: bank.Bank, to: str, amount: Money) -> str:
    step = current_step()
    with refusals():
        return payer.send(to, amount.amount, amount.currency, step.idempotency_key, step.attempt)


# This one has no verify, so after a lost answer an operator is asked whether it happened.
@tool(amount="amount", irreversible=True, timeout=3, settle=2, summary="Wire {amount} to {to}")
def wire_from_reserve(to: str, amount: Money, reference: str) -> str:
    """Pay from the reserve bank, when the main bank cannot. A wire cannot be recalled.

    Args:
        to: Payee
        amount: Amount
        reference: Payment reference

    Returns:
        Bank receipt
    """
    return send_from(bank.reserve, to, amount)


# The bank would pay a repeat, so this is `once`.
@tool(
    effect="once",
    amount="amount",
    unique="reference",
    fallback=[wire_from_reserve],
    timeout=3,
    settle=2,
    summary="Pay {amount} to {to}",
)
def transfer(to: str, amount: Money, reference: str) -> str:
    """Pay an account from the main bank. A reference is paid only once.

    Args:
        to: Payee
        amount: Amount
        reference: Payment reference

    Returns:
        Bank receipt
    """
    return send_from(bank.main, to, amount)


@transfer.check
def is_covered(amount: Money) -> None:
    if amount.amount > bank.main.balance():
        raise Permanent("the account does not hold that much")


@transfer.verify
def find_transfer() -> str:
    if receipt := bank.main.find(current_step().idempotency_key):
        return receipt
    raise NotDone


@transfer.compensate
def recall(receipt: str) -> None:
    """Ask the bank to take a payment back.

    Args:
        receipt: Bank receipt
    """
    with refusals():
        bank.main.recall(receipt, current_step().attempt)


@tool(effect="idempotent", category="user_output", summary="Email {to}: {text}")
def send_email(to: str, text: str) -> None:
    """Send an email.

    Args:
        to: Recipient
        text: Message
    """
    mail.deliver(to, text)


@workflow(summary="Pay invoice {number}")
def pay_invoice(run: Run, number: str) -> str:
    """Pay an invoice and tell the supplier. Try INV-1004, twice, or after make_trouble.

    Args:
        number: Invoice number
    """
    invoice = fetch_invoice(number)
    amount, reason = invoice.total, f"{number} matches its order."
    if invoice.total != invoice.ordered:
        question = f"{number} is for {invoice.total}, its order for {invoice.ordered}. Pay what?"
        amount = run.ask(question, options=[invoice.ordered, invoice.total])
        reason = f"{number} differs from its order, and a person chose the amount."
    confidence = 0.95 if amount == invoice.ordered else 0.4
    document = documents.invoice_pdf(number, invoice.account, invoice.total)
    with run.because(reason, confidence=confidence, evidence=[document]), run.escalating():
        receipt = transfer(invoice.account, amount, number)
    run.commit()
    message = {"to": invoice.contact, "text": f"{number} is paid, receipt {receipt}"}
    with run.optional("tell the supplier") as emailing:
        send_email(**message)
    # Try later only if mail was down, and not if a reviewer rejected the email.
    if emailing.error and emailing.error.kind in ("Transient", "BreakerOpen"):
        run.spawn(email_later, message)
    return receipt


@workflow(summary="Email {to} when mail is back", internal=True)
def email_later(run: Run, to: str, text: str) -> None:
    """Send an email as soon as mail is back. pay_invoice starts this.

    Args:
        to: Recipient
        text: Message
    """
    with run.retrying(Retry(attempts=100, delay=5, backoff=1.2)):
        send_email(to, text)


@workflow(summary="Pay both {first} and {second}, or neither")
def pay_all_or_none(run: Run, first: str = "INV-1006", second: str = "INV-1005") -> list[str]:
    """Pay two invoices. The account cannot cover INV-1005, so the first is then recalled.

    Args:
        first: First invoice
        second: Second invoice
    """
    invoices = [(number, fetch_invoice(number)) for number in (first, second)]
    return [transfer(invoice.account, invoice.total, number) for number, invoice in invoices]


@workflow(summary="Pay invoices {numbers}")
def pay_each(run: Run, numbers: str = "INV-1006 INV-1007 INV-9999") -> list[str | None]:
    """Pay invoices side by side, as child tasks. One that fails leaves the others paid.

    Args:
        numbers: Invoice numbers
    """
    return run.join([run.spawn(pay_invoice, {"number": number}) for number in numbers.split()])


@workflow(summary="Pay the month's invoices")
def pay_month_end(run: Run) -> str:
    """Pay all the invoices that are due, as one batch with one review."""
    run.progress("Listing the invoices that are due")
    due = list_due_invoices()
    run.progress(f"Listed {len(due)} invoices to review and pay", done=1, total=2)
    lines = run.batch(
        transfer,
        [{"to": each.account, "amount": each.total, "reference": each.number} for each in due],
        title="Month-end payables",
        evidence=[[documents.invoice_pdf(each.number, each.account, each.total)] for each in due],
        at_once=3,
    )
    return f"{sum(line.status == 'succeeded' for line in lines)} of {len(lines)} lines are paid."


@workflow(summary="Pay invoice {number} on delivery")
def pay_on_delivery(run: Run, number: str) -> str:
    """Wait up to three days for `agentops task send ID delivered`, and then pay the invoice.

    Args:
        number: Invoice number
    """
    run.wait_for("delivered", timeout=timedelta(days=3))
    receipt: str = pay_invoice(run, number)
    return receipt


@workflow(summary="Pay {amount} to {to}")
def send_payment(run: Run, to: str, amount: Money) -> str:
    """Pay any account.

    Args:
        to: Payee
        amount: Amount
    """
    return transfer(to, amount, reference=run.task_id)


@workflow(summary="Check the balance")
def check_balance(run: Run) -> Money:
    """Read the balance. Reading needs no approval."""
    return read_balance()


@workflow(summary="Show the statement of the {account} account")
def show_statement(run: Run, account: Literal["main", "reserve"] = "main") -> list[bank.Transfer]:
    """List what a bank has paid. Use it to find out whether an unknown outcome happened.

    Args:
        account: Account
    """
    return read_statement(account)
