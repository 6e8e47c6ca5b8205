"""What happens in the demo's morning: which tasks start, and what people decide about them.

Nothing here says how a task ends. That comes from the engine, the policy and `suppliers`.
"""

from dataclasses import dataclass, field

from agentops.demo.people import FINANCE, SECOND_CHECKER, TREASURY
from agentops.sdk.values import Json
from approvals.kinds import Choice, Kind


@dataclass(frozen=True)
class Move:
    """One person's decision on a task's request. `tool` and `kind` say which request."""

    tool: str
    person: str
    choice: Choice = Choice.APPROVE
    comment: str = ""
    # The arguments that an edit changes, or the answer to a question.
    args: dict[str, Json] | None = None
    answer: Json = None
    kind: Kind = Kind.CALL


@dataclass(frozen=True)
class Scene:
    """One task. A request for which it has no move is left waiting for a visitor."""

    # The task's idempotency key. If it changed, an existing demo would start the task again.
    key: str
    workflow: str
    input: dict[str, Json] = field(default_factory=dict)
    moves: tuple[Move, ...] = ()
    conversation: str = ""


def _usd(amount: str) -> Json:
    return {"amount": amount, "currency": "USD"}


def _invoice(number: str, *moves: Move) -> Scene:
    return Scene(f"demo-{number}", "pay_invoice", {"number": number}, moves)


def _paid_with_the_cranes(number: str) -> Scene:
    """The account cannot cover the cranes of INV-1005, so this invoice is paid and recalled."""
    input = {"first": number, "second": "INV-1005"}
    return Scene(f"demo-{number}", "pay_all_or_none", input, (Move("transfer", FINANCE),))


def _turn(key: str, prompt: str, *moves: Move) -> Scene:
    return Scene(key, "payments_desk", {"prompt": prompt}, moves, conversation="birch-invoice")


def _approved_by(person: str, comment: str = "") -> tuple[Move, ...]:
    """Return the approvals of a payment and of the email that follows it."""
    return Move("transfer", person, comment=comment), Move("send_email", person)


# These start with the demo, even without the morning. They leave two calls, of which one has two
# stages, and a question. The support team gets an email to approve.
OPENING = [
    Scene("demo-0", "check_balance"),
    Scene("demo-1", "pay_invoice", {"number": "INV-1001"}),
    Scene("demo-2", "pay_invoice", {"number": "INV-1002"}),
    Scene("demo-3", "pay_invoice", {"number": "INV-1003"}),
    Scene("demo-4", "daily_brief"),
    Scene("demo-ticket", "answer_ticket", {"number": "T-501"}),
]

# Once a supplier is known, its small payments need no review.
ROUTINE = [
    _invoice("INV-2001", *_approved_by(FINANCE, "New supplier. I confirmed the account by phone.")),
    _invoice("INV-2002", *_approved_by(FINANCE)),
    _invoice("INV-2003", *_approved_by(TREASURY)),
    Scene("demo-top-up", "send_payment", {"to": "alder-office", "amount": _usd("48.00")}),
    Scene(
        "demo-utilities",
        "pay_each",
        {"numbers": "INV-2015 INV-2016 INV-2017"},
        _approved_by(SECOND_CHECKER),
    ),
    # It is left waiting. By now most of its payees are known.
    Scene("demo-month-end", "pay_month_end"),
]

# A look-alike is left waiting. Then one payment is rejected, one recalled and one denied.
STOPPED = [
    _invoice("INV-2004", *_approved_by(FINANCE, "Matches the delivery note.")),
    _invoice("INV-2005"),
    _invoice("INV-2007", Move("transfer", FINANCE, Choice.REJECT, "The campaign never ran.")),
    _invoice(
        "INV-2006",
        Move("transfer", FINANCE),
        Move("transfer", TREASURY),
        Move("transfer", TREASURY, Choice.RECALL, "The site says that half the stone is missing."),
    ),
    Scene("demo-closed", "send_payment", {"to": "closed-fenwick", "amount": _usd("310.00")}),
]

# Two payments are retried. The answer to a third is lost, and its verify finds it.
RETRIED = [
    _invoice("INV-2008", *_approved_by(FINANCE)),
    _invoice("INV-2009", *_approved_by(FINANCE)),
    _invoice("INV-2010", *_approved_by(TREASURY)),
]

# Both fall back to the reserve bank. The second wire's answer is lost, so an operator is asked
# whether it happened. The statement is where they can find out.
_WIRE = Move("wire_from_reserve", TREASURY, comment="Use the reserve account.")
FELL_BACK = [
    _invoice("INV-2011", *_approved_by(FINANCE), _WIRE),
    _invoice("INV-2012", Move("transfer", FINANCE), _WIRE),
    Scene("demo-statement", "show_statement", {"account": "reserve"}),
]

# The first payment is recalled. The bank refuses to recall the second, which is escalated.
UNDONE = [_paid_with_the_cranes("INV-2013"), _paid_with_the_cranes("INV-2014")]

# People correct an amount: by an edit, which someone else then approves, and by an answer.
CORRECTED = [
    _invoice(
        "INV-2019",
        Move("transfer", FINANCE, Choice.EDIT, "Less our credit.", {"amount": _usd("228.00")}),
        *_approved_by(SECOND_CHECKER),
    ),
    _invoice(
        "INV-2020",
        Move("run.ask", FINANCE, Choice.ANSWER, answer=_usd("150.00"), kind=Kind.QUESTION),
        *_approved_by(TREASURY),
    ),
]

# Only the first turn names the supplier.
CONVERSATION = [
    _turn("demo-look-up", "Look up Birch Stationery"),
    _turn("demo-conversation", "Pay it and tell them", *_approved_by(FINANCE)),
]

# These play side by side. Within each, a scene starts when the one before it is over.
STORYLINES = [STOPPED, FELL_BACK, UNDONE, RETRIED, ROUTINE, CORRECTED]

# The morning ends with a proposal to replace the first text with the second in the policy.
POLICY_EDIT = ("amount_at_most: 100 USD", "amount_at_most: 250 USD")
POLICY_REASON = "Small invoices from known suppliers take up too much of the reviewers' morning."
