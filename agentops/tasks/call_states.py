"""The one description of where a call stands, which every page, notice and route uses.

It claims no more than is known: a call has not happened, may have happened, has happened or was
undone. `call_descriptions` works descriptions out from what is stored.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import MAX_PREC, Decimal, localcontext
from uuid import UUID

from django.db import models
from django.utils.translation import ngettext, pgettext_lazy

from agentops.sdk.money import Money
from agentops.tasks.plain_words import plain
from audit import phrases
from audit.messages import Wording


class CallState(models.TextChoices):
    """Where a call stands. Those that most need a person's eye come first."""

    UNKNOWN = "unknown", pgettext_lazy("state of a call", "Outcome unknown")
    UNDO_FAILED = "undo_failed", pgettext_lazy("state of a call", "Done, undoing failed")
    IN_FLIGHT = "in_flight", pgettext_lazy("state of a call", "In flight")
    BEING_UNDONE = "being_undone", pgettext_lazy("state of a call", "Being undone")
    NOT_SENT = "not_sent", pgettext_lazy("state of a call", "Not sent")
    PERMANENT = "permanent", pgettext_lazy("state of a call", "Done, cannot be undone")
    DONE = "done", pgettext_lazy("state of a call", "Done")
    UNDONE = "undone", pgettext_lazy("state of a call", "Undone")
    # It was given the result of the same call in another task.
    NOT_REPEATED = "not_repeated", pgettext_lazy("state of a call", "Already done")
    NOT_DONE = "not_done", pgettext_lazy("state of a call", "Did not happen")


MAY_HAVE_HAPPENED = (CallState.UNKNOWN, CallState.IN_FLIGHT)
IN_EFFECT = (CallState.DONE, CallState.PERMANENT, CallState.UNDO_FAILED)


class CallDetail(Wording):
    """The sentence that goes with a call's state."""

    # Not sent.
    AWAITS_APPROVAL = "It waits for approval."
    AWAITS_ITS_BATCH = "It is back in its batch, and waits for approval or for its turn."
    AWAITS_END_OF_UNDO_WINDOW = "It is approved, and can still be recalled."
    AWAITS_RELEASE = "It waits for the release of the halt."
    AWAITS_RELEASE_AND_POLICY = "It waits for the release, and the policy has yet to judge it."
    AWAITS_RESUME = "Its task is paused."
    AWAITS_ITS_TEAM = "It waits, because the team {name} is stopped. {error}"
    AWAITS_BREAKER = "It waits, because the breaker of {name} is open. {error}"
    AWAITS_LIMIT = 'It waits, because the limit "{name}" is used up.'
    AWAITS_RETRY = "It will be tried again. The last try failed: {error}"
    AWAITS_RESCUE = "It failed, and an operator has to say what to do next."
    AWAITS_DEVELOPER = "Its task waits for a developer."
    AWAITS_OTHER_TASK = "Another task is making the same call."
    AWAITS_ITS_AGENT = "It is allowed, and its agent has yet to make it."
    AWAITS_HOST = "It waits for the host {host}."
    AWAITS_WORKER = "It waits for a worker."
    WILL_NOT_BE_SENT = "Its task is ending, so it will not be sent."

    # It may have happened.
    NO_ANSWER_YET = "It has been sent, and there is no answer yet."
    NO_ANSWER_IN_TIME = "It may have happened: no answer came in time."
    BEING_CHECKED = "It may have happened. This will be checked with the other system."
    CHECKED_AFTER_RELEASE = "It may have happened. Finding out waits until the halt is released."
    OPERATOR_IS_ASKED = "It may have happened. An operator has to find out."
    OPERATOR_WILL_BE_ASKED = "It may have happened. An operator will be asked to find out."
    NOT_YET_KNOWN = "It may have happened. That has yet to be found out."
    LEFT_UNKNOWN = "It may have happened. Its agent did not say, and nobody is asked to find out."
    WILL_BE_REPEATED = (
        "It may have happened. It will be sent again, with a key that makes that safe."
    )
    MAY_STILL_LAND = "It was given up, but is still running and may yet happen."
    ANSWERED_LATE = "It was given up, and then reported that it had succeeded."

    # It has happened.
    HAPPENED_AFTER_ALL = "It was taken for failed, and then reported that it had succeeded."
    DONE_BY_HAND = "A person did it by hand, so only they can undo it."
    MAY_BE_DOUBLED = "An earlier try also reported success, so it may have happened twice."
    UNDO_AWAITS = "It is still in effect, until it has been undone."
    UNDO_AWAITS_RELEASE = "It is still in effect. Undoing it waits until the halt is released."
    UNDO_SENT = "The request to undo it has been sent, and there is no answer yet."
    UNDO_MAY_HAVE_HAPPENED = "It may or may not have been undone by now."
    UNDO_GAVE_UP = "It is still in effect. Undoing it failed: {error}"
    UNDO_AWAITS_RESCUE = "It is still in effect, and an operator has to say what to do next."

    # It did not happen.
    TURNED_DOWN = "It was turned down, so it will not be sent."
    WAS_TURNED_DOWN = "It was turned down. {how}"
    NOT_DECIDED_IN_TIME = "Nobody decided it in time, so it will not be sent."
    # Its error says it all. `plain` begins a `failure` with a capital.
    FAILED_AS_REPORTED = "{error}"
    FAILED_WITH_ERROR = "{failure}"

    STANDS_IN_FOR = "In place of: {summary}. That did not happen: {error}"


@dataclass(frozen=True)
class CallDescription:
    """What a call does, and where it stands.

    `detail`, `stands_in_for` and `why_it_stays` read as plain English. A page shows them through
    `plain`, which gives them in its language.
    """

    task: UUID
    # The position of its last step.
    step: int
    tool: str
    # The tool's own words for the action, such as "Pay 90.00 USD to acme".
    summary: str
    state: CallState
    detail: str = ""
    # When it got into this state, if it has been sent.
    since: datetime | None = None
    # None if it moves no money, or if its amount is redacted or unknown.
    amount: Money | None = None
    # Its result, if that is a short text or a number, such as a receipt.
    result: str = ""
    # For a fallback: the call that it replaces, and why.
    stands_in_for: str = ""
    # Why a rollback would leave it in effect, if one would.
    why_it_stays: str = ""

    def __str__(self) -> str:
        return f"{self.summary} [{self.state.label}] {plain(self.detail)}".strip()


@dataclass(frozen=True)
class Total:
    """The calls that are in one state, and their amounts in each currency."""

    state: CallState
    count: int
    amounts: list[str]

    def __str__(self) -> str:
        if self.amounts:
            template = ngettext(
                "{state}: {count:,} call, {amounts}",
                "{state}: {count:,} calls, {amounts}",
                self.count,
            )
        else:
            template = ngettext("{state}: {count:,} call", "{state}: {count:,} calls", self.count)
        amounts = phrases.listed(self.amounts)
        return template.format(state=self.state.label, count=self.count, amounts=amounts)


def totals(calls: Iterable[CallDescription]) -> list[Total]:
    """Add the calls up by state. Amounts in different states or currencies are never mixed."""
    by_state = defaultdict(list)
    for call in calls:
        by_state[call.state].append(call)
    return [
        Total(state, len(by_state[state]), sum_by_currency(by_state[state]))
        for state in CallState
        if state in by_state
    ]


def sum_by_currency(calls: Iterable[CallDescription]) -> list[str]:
    """Return the sum of the calls' amounts in each currency, such as "1,250.00 USD"."""
    # A call that was not repeated has moved no money.
    amounts = (call.amount for call in calls if call.state != CallState.NOT_REPEATED)
    return format_sums((money.currency, money.amount) for money in amounts if money)


def format_sums(amounts: Iterable[tuple[str, Decimal]]) -> list[str]:
    """Add up pairs of a currency and an amount, and return each currency's sum as text."""
    sums: dict[str, Decimal] = defaultdict(Decimal)
    with localcontext(prec=MAX_PREC):
        for currency, amount in amounts:
            sums[currency] += amount
    # A sum may have more digits than `Money` takes.
    return [f"{sums[currency]:,f} {currency}" for currency in sorted(sums)]
