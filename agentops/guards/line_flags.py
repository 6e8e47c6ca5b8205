"""Finds the exceptions among the lines of a batch, which its page shows first.

A flag stops nothing. Payees, references and bank details are recognized by the usual names of
their arguments. Earlier calls are compared by their marks, so pruning does not hide them. Only the
calls that the batch's team may know of are compared.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal

from django.db.models import Q, QuerySet
from django.db.models.fields.json import KeyTextTransform

from agentops.guards import limits, odd_values
from agentops.guards.call_facts import MAX_ARGUMENTS_MARKED, CallFacts
from agentops.guards.gate import UNUSUAL_AMOUNT, Verdict
from agentops.guards.models import UseOutcome
from agentops.guards.policy.conditions import Undecidable
from agentops.guards.wording import LineNote
from agentops.sdk import registry
from agentops.sdk.values import digest
from agentops.tasks.call_states import CallState
from agentops.tasks.models import IS_KEPT, Batch, Flag, Line
from agentops.tasks.plain_words import PAYEE_NAMES, plain_name, plain_text
from approvals.reasons import Reason
from audit.now import now
from audit.visibility import Visibility

REFERENCE_NAMES = ("reference", "invoice", "invoice_number", "document", "number", "order")
BANK_NAMES = {
    *("iban", "bic", "swift", "account", "account_number", "bank_account", "bank"),
    *("sort_code", "routing_number", "bank_code", "bank_details"),
}
# Of a payee that is a record, the field that says who it is.
IDENTITY_NAMES = ("id", "name")
# Without a reference, last month's rent looks just like this month's.
RECENT = timedelta(days=7)
MAX_CELL_CHARS = 200


@dataclass(frozen=True)
class ArgumentRoles:
    """Which arguments hold the payee, the reference and so on, as paths such as "args.to"."""

    payee: str | None
    reference: str | None
    bank_details: list[str]
    # Two calls repeat each other if they agree in these and in their amounts.
    identity: list[str]


@dataclass
class EarlierCalls:
    """What earlier calls of the tool, and of its fallbacks, have been for."""

    payees: set[str | None] = field(default_factory=set)
    # The marks of the bank details in the last payment, by the payee's mark.
    bank_details: dict[str | None, Sequence[str | None]] = field(default_factory=dict)
    sent_at: dict[str, datetime] = field(default_factory=dict)


def compare(batch: Batch, lines: Sequence[tuple[Line, CallFacts]]) -> None:
    """Give new lines their payee and reference, and the flags that need no policy."""
    roles = _roles_in(lines[0][1])
    history = _history(lines[0][1], roles)
    first_with_key: dict[str, int] = {}
    first_for_payee: dict[str | None, tuple[Line, CallFacts]] = {}
    for line, facts in lines:
        line.payee, line.reference = _text(facts, roles.payee), _text(facts, roles.reference)
        marks = [_loose(facts, path) for path in roles.identity]
        line.repeat_key = _repeat_key(marks, line.amount, line.currency)
        if (first := first_with_key.setdefault(line.repeat_key, line.number)) != line.number:
            _flag(line, Flag.REPEATED, LineNote.REPEATS_LINE(line=first))
        if at := history.sent_at.get(line.repeat_key):
            _flag(line, Flag.MADE_BEFORE, LineNote.REPEATS_CALL(date=_day(at)))
        if roles.payee:
            earlier = first_for_payee.setdefault(_loose(facts, roles.payee), (line, facts))
            for note in _changed_bank_details(facts, roles, history, *earlier):
                _flag(line, Flag.BANK_DETAILS, note)
            if _exact(facts, roles.payee) not in history.payees:
                _flag(line, Flag.NEW_PAYEE)
        is_credit = line.amount is not None and line.amount < 0
        if is_credit:
            _flag(line, Flag.CREDIT_NOTE)
        for note in odd_values.about_values(facts.arguments, None if is_credit else facts.amount):
            _flag(line, Flag.ODD_VALUE, note)
    _flag_lines_of_other_batches(batch, [line for line, _ in lines], roles)


def flag_by_verdict(line: Line, verdict: Verdict) -> None:
    """Replace the flags that follow from the policy."""
    amount = verdict.facts.amount
    bounds = [bound for rule in verdict.matched for bound in rule.match.amount_over]
    is_large = (
        UNUSUAL_AMOUNT in verdict.reasons
        or any(map(Reason.OVER_THRESHOLD.made, verdict.reasons.values()))
        or any(amount and amount.amount > 0 and b.currency == amount.currency for b in bounds)
    )
    by_policy = {Flag.LARGE: is_large, Flag.DENIED: bool(verdict.denials)}
    line.flags = [flag for flag in Flag if by_policy.get(flag, flag in line.flags)]


def lines_of_other_batches(batch: Batch) -> QuerySet[Line]:
    """Return the lines for the same tool that other batches have made or may make."""
    others = Batch.objects.filter(tool=batch.tool).exclude(pk=batch.pk)
    known = others.filter(Visibility.of(batch.task.team).condition("task__team"))
    # A task that has been run again on new code is about to drop the lines that it has not started.
    is_abandoned = Q(task=None, batch__in=known.exclude(task__ending=""))
    lines = Line.objects.filter(IS_KEPT, batch__in=known).exclude(is_abandoned)
    return lines.exclude(call_state=CallState.UNDONE)


def _roles_in(facts: CallFacts) -> ArgumentRoles:
    arguments, tool = facts.arguments, facts.tool
    # If there is also a supplier, `to` is where its money goes.
    named = sorted((name for name in PAYEE_NAMES if name in arguments), key="to".__eq__)
    payee = f"args.{named[0]}" if named else None
    bank_details = [f"args.{name}" for name in arguments if name in BANK_NAMES]
    bank_details += ["args.to"] if "to" in named[1:] else []
    if named and isinstance(record := arguments[named[0]], dict):
        bank_details += [f"{payee}.{name}" for name in record if name in BANK_NAMES]
        payee = next((f"{payee}.{name}" for name in IDENTITY_NAMES if name in record), payee)
    references = (f"args.{name}" for name in (tool.unique, *REFERENCE_NAMES) if name in arguments)
    if reference := next(references, None):
        return ArgumentRoles(payee, reference, bank_details, [*filter(None, [payee]), reference])
    others = [name for name in arguments if name not in (tool.amount, *tool.volatile)]
    identity = [f"args.{name}" for name in others[:MAX_ARGUMENTS_MARKED]]
    return ArgumentRoles(payee, None, bank_details, identity)


def _history(facts: CallFacts, roles: ArgumentRoles) -> EarlierCalls:
    uses = facts.known.filter(
        tool__in=registry.related_tools(facts.tool),
        outcome__in=[UseOutcome.OPEN, UseOutcome.HAPPENED],
    )
    history, since = EarlierCalls(), None if roles.reference else now() - RECENT
    sent = uses.filter(at__gt=since) if since else uses
    rows = sent.order_by("at").values_list("at", "amount", "currency", *_columns(roles.identity))
    for at, amount, currency, *marks in rows.iterator():
        history.sent_at[_repeat_key(marks, amount, currency)] = at
    if roles.payee:
        exact = KeyTextTransform(CallFacts.exact_mark_name(roles.payee), "marks")
        paid = uses.filter(outcome=UseOutcome.HAPPENED).order_by("at")
        payees = paid.values_list(exact, *_columns([roles.payee, *roles.bank_details]))
        for exact_payee, payee, *bank_details in payees.iterator():
            history.payees.add(exact_payee)
            history.bank_details[payee] = bank_details
    return history


def _changed_bank_details(
    facts: CallFacts, roles: ArgumentRoles, history: EarlierCalls, first: Line, of_first: CallFacts
) -> Iterator[str]:
    last_paid = history.bank_details.get(_loose(facts, roles.payee or ""))
    for index, path in enumerate(roles.bank_details):
        mark, argument = _loose(facts, path), plain_name(path).lower()
        if last_paid and last_paid[index]:
            if last_paid[index] != mark:
                yield LineNote.OTHER_BANK_DETAILS(argument=argument)
        elif _loose(of_first, path) != mark:
            yield LineNote.OTHER_BANK_DETAILS_IN_BATCH(argument=argument, line=first.number)


def _flag_lines_of_other_batches(batch: Batch, lines: list[Line], roles: ArgumentRoles) -> None:
    others = lines_of_other_batches(batch).filter(repeat_key__in={e.repeat_key for e in lines})
    if not roles.reference:
        others = others.filter(batch__created_at__gt=now() - RECENT)
    titles = dict(others.values_list("repeat_key", "batch__title"))
    for line in lines:
        if line.repeat_key in titles and Flag.MADE_BEFORE not in line.flags:
            _flag(line, Flag.MADE_BEFORE, LineNote.IN_ANOTHER_BATCH(title=titles[line.repeat_key]))


def _flag(line: Line, flag: Flag, note: str = "") -> None:
    line.flags = [each for each in Flag if each == flag or each in line.flags]
    line.notes += [note] if note else []


def _day(at: datetime) -> str:
    return LineNote.DAY_OF_CALL(year=at.year, month=f"{at:%m}", day=f"{at:%d}")


def _repeat_key(marks: Sequence[str | None], amount: Decimal | None, currency: str) -> str:
    figure = "" if amount is None else limits.format_quantity(amount, currency)
    return digest([*marks, figure])[:32]


def _columns(paths: Sequence[str]) -> list[KeyTextTransform]:
    return [KeyTextTransform(CallFacts.loose_mark_name(path), "marks") for path in paths]


def _loose(facts: CallFacts, path: str) -> str | None:
    with suppress(Undecidable):
        return facts.loose_mark(path).popitem()[1]
    return None


def _exact(facts: CallFacts, path: str) -> str:
    with suppress(Undecidable):
        return facts.exact_mark(path).popitem()[1]
    return ""


def _text(facts: CallFacts, path: str | None) -> str:
    with suppress(Undecidable):
        return plain_text(facts.value(path))[:MAX_CELL_CHARS] if path else ""
    return ""
