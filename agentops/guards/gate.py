"""Why a call needs a person. The kill switch is checked later, as the attempt is admitted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agentops.sdk.money import Money
from agentops.sdk.tools import Tool
from agentops.tasks.models import Step

ALWAYS_REVIEW_OVER = Money("10000", "USD")
MIN_CONFIDENCE = 0.7
CATEGORIES = {
    "external_action": "It acts on an outside system.",
    "data_write": "It changes stored data.",
    "user_output": "It sends something to a person.",
}


@dataclass(frozen=True)
class Verdict:
    """With no reasons, the call may run."""

    reasons: list[str]
    amount: Money | None


def judge(tool: Tool[..., Any], step: Step) -> Verdict:
    reasons = list(_about_the_call(tool, step))
    try:
        amount = tool.amount_of(step.input)
    except Exception as error:  # The app's own function; an unknown amount is never small.
        return Verdict([*reasons, f"Its amount is unknown ({type(error).__name__})."], None)
    return Verdict([*reasons, *_about_the_amount(amount)], amount)


def _about_the_call(tool: Tool[..., Any], step: Step) -> Iterator[str]:
    if tool.irreversible:
        yield "It cannot be undone."
    if tool.sensitive:
        yield "The tool is marked sensitive."
    if tool.effect == "read":
        return
    if tool.category in CATEGORIES:
        yield CATEGORIES[tool.category]
    if step.confidence is not None and step.confidence < MIN_CONFIDENCE:
        yield f"The agent's confidence, {step.confidence:g}, is under {MIN_CONFIDENCE:g}."


def _about_the_amount(amount: Money | None) -> Iterator[str]:
    if amount is None:
        return
    if amount.amount < 0:
        yield "The amount is negative."
    elif amount.currency != ALWAYS_REVIEW_OVER.currency:
        yield f"No review threshold is set for {amount.currency}."
    elif amount.amount > ALWAYS_REVIEW_OVER.amount:
        yield f"The amount is over {ALWAYS_REVIEW_OVER}."
