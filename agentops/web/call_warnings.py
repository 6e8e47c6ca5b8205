"""What a reviewer should be warned of before they approve a call.

A warning stops nothing: the gate has already put the call before a person. It says what that person
could easily miss, such as a payee that only looks familiar.

Warnings quote only what the request's own team may see, whoever reads them. A decision's event
keeps them, and that team can read it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from agentops.engine import deploys
from agentops.guards import limits, look_alikes, odd_values
from agentops.guards.call_facts import MAX_ARGUMENTS_MARKED, CallFacts
from agentops.guards.models import Use, UseOutcome
from agentops.sdk import registry
from agentops.sdk.tools import Tool
from agentops.tasks import call_descriptions
from agentops.tasks.call_states import CallDescription, CallState
from agentops.tasks.models import Batch, Flag, Step, Task
from agentops.tasks.plain_words import payee_argument, plain_name
from agentops.web import batch_exceptions
from agentops.web.batch_exceptions import FlaggedLines
from approvals.kinds import Choice, Kind
from approvals.models import Approval, Status
from audit.messages import Message, Wording, translated
from audit.now import Now
from audit.visibility import Visibility

RECENT = timedelta(days=7)
MAX_OF_A_KIND = 3
MAX_EARLIER_CALLS = 5
# What is left to say of a call once its steps have been pruned.
STATES_OF_USES: dict[str, CallState] = {
    UseOutcome.OPEN: CallState.UNKNOWN,
    UseOutcome.HAPPENED: CallState.DONE,
    UseOutcome.UNDONE: CallState.UNDONE,
    UseOutcome.FREED: CallState.NOT_DONE,
}


class Caution(Wording):
    """The wording of the warnings, the most serious first."""

    OTHER_INSTRUCTIONS = "An operator ran this agent again, and changed its instructions."
    OTHER_MODEL = "An operator ran this agent again, and changed its model."
    OTHER_INSTRUCTIONS_AND_MODEL = (
        "An operator ran this agent again, and changed its instructions and model."
    )
    LOOKS_LIKE_ANOTHER = "“{value}” looks like “{known}” from an earlier call, but is not the same."
    SIMILAR_CALL = "A similar call was made recently: {summary} ({state})."
    SAME_CALL_WAITS = "Another request that reads the same is waiting too."
    SAME_CALL_REJECTED = "A call that reads the same was recently rejected."
    SAME_CALL_SENT_BACK = "A call that reads the same was recently sent back."
    SAME_CALL_RECALLED = "A call that reads the same was recently recalled."


@dataclass(frozen=True)
class CallWarning:
    """One warning, with the task or the request that it is about, if any."""

    text: str
    task: UUID | None = None
    request: UUID | None = None

    @property
    def sentence(self) -> str:
        """What a page shows. The text itself always reads as English."""
        return in_active_language(self.text)


@dataclass(frozen=True)
class EarlierCall:
    at: datetime
    call: CallDescription


def facts_for(approval: Approval) -> CallFacts | None:
    """Return what the gate knows of the call that a pending request asks to allow.

    None for any other request, and if this process does not have the call's tool.
    """
    if not (approval.is_pending and approval.kind == Kind.CALL):
        return None
    steps = Step.objects.select_related("task").defer("input", "output")
    step = steps.get(task=approval.task, position=approval.step_subject.step)
    tool = registry.find_tool(step.task.workflow, approval.tool)
    # A reviewer may have edited the arguments, and the worker may not have copied them yet.
    step.input = approval.args
    return CallFacts(step.task, step, tool) if tool else None


def for_request(approval: Approval, facts: CallFacts | None) -> list[CallWarning]:
    """Return the warnings about a request, the most serious first. `facts` are `facts_for` it."""
    if not approval.task:
        return []
    if why := deploys.why_not_approve(approval):
        return [CallWarning(why, task=approval.task)]
    if approval.is_batch:
        batch = Batch.objects.get(pk=approval.pk)
        return for_batch(batch, batch_exceptions.by_flag(batch)) if approval.is_pending else []
    if facts is None:
        return [CallWarning(text) for text in odd_values.about_characters(approval.args)]
    tool, teams = facts.tool, Visibility.of(approval.team)
    matches = look_alikes.near_matches(
        facts.arguments, registry.related_tools(tool), _unique_of(tool), teams
    )
    texts = [
        *(Caution.LOOKS_LIKE_ANOTHER(value=match.value, known=match.known) for match in matches),
        *odd_values.about_values(facts.arguments, facts.amount),
    ]
    return [
        *_about_overrides(facts.task),
        *map(CallWarning, texts),
        *_about_other_calls(approval, facts),
    ]


def for_batch(batch: Batch, flagged: list[FlaggedLines]) -> list[CallWarning]:
    """Return the warnings about a batch that has these exceptions."""
    later = [CallWarning(text, task) for text, task in batch_exceptions.later_batches(batch)]
    return [*later, *map(CallWarning, batch_exceptions.warnings(flagged))]


def texts_for(approval: Approval) -> list[str]:
    """Return the text of each warning about a request."""
    return [warning.text for warning in for_request(approval, facts_for(approval))]


def in_active_language(text: str) -> str:
    """Translate a warning. The label of a state or of a flag in it is looked up by its code."""
    if not isinstance(text, Message):
        return text
    values = dict(text.values)
    if "state_code" in values:
        values["state"] = CallState(values["state_code"]).label.lower()
    if "flag_code" in values:
        values["flag"] = str(Flag(values["flag_code"]).label)
    return translated(Message(text.wording, values))


def earlier_calls_to_payee(facts: CallFacts) -> list[EarlierCall] | None:
    """Return the latest calls for the same payee. None if the call names no payee."""
    if (payee := payee_argument(facts.arguments)) is None:
        return None
    to_payee = facts.known.filter(marks__contains=facts.exact_mark(f"args.{payee}"))
    earlier = _describe_uses(
        to_payee.filter(tool__in=registry.related_tools(facts.tool)), MAX_EARLIER_CALLS
    )
    # For a fallback, the failed try of its own call is among them.
    own = (facts.task.pk, facts.step.position)
    return [each for each in earlier if (each.call.task, each.call.step) != own]


def _about_overrides(task: Task) -> list[CallWarning]:
    if not task.overrides:
        return []
    if len(task.overrides) > 1:
        wording = Caution.OTHER_INSTRUCTIONS_AND_MODEL
    else:
        wording = Caution.OTHER_MODEL if "model" in task.overrides else Caution.OTHER_INSTRUCTIONS
    return [CallWarning(wording(), task=task.pk)]


def _about_other_calls(approval: Approval, facts: CallFacts) -> Iterator[CallWarning]:
    for earlier in _describe_uses(_similar_uses(facts), MAX_OF_A_KIND):
        call, state = earlier.call, earlier.call.state
        text = Caution.SIMILAR_CALL(
            summary=call.summary, state=state.label.lower(), state_code=state.value
        )
        yield CallWarning(text, task=call.task)
    same = Approval.objects.filter(kind=Kind.CALL, tool=approval.tool)
    same = same.filter(Visibility.of(approval.team).condition(), summary__english=approval.summary)
    same = same.exclude(pk=approval.pk).order_by("-created_at")
    for other in same.filter(status=Status.PENDING)[:1]:
        yield CallWarning(Caution.SAME_CALL_WAITS(), request=other.pk)
    turned_down = same.filter(
        status__in=[Status.REJECTED, Status.SENT_BACK], created_at__gt=Now() - RECENT
    )
    for other in turned_down.prefetch_related("decisions")[:MAX_OF_A_KIND]:
        yield CallWarning(_how_turned_down(other), request=other.pk)


def _how_turned_down(approval: Approval) -> str:
    if approval.status == Status.SENT_BACK:
        return Caution.SAME_CALL_SENT_BACK()
    decision = approval.closing_decision
    is_recalled = decision is not None and decision.choice == Choice.RECALL
    return Caution.SAME_CALL_RECALLED() if is_recalled else Caution.SAME_CALL_REJECTED()


def _similar_uses(facts: CallFacts) -> QuerySet[Use]:
    """Return recent calls with the same arguments, or the same amount and one other in common."""
    names = [name for name in facts.step.input if "." not in name][:MAX_ARGUMENTS_MARKED]
    same_argument = {name: Q(marks__contains=facts.loose_mark(f"args.{name}")) for name in names}
    is_similar = Q(*same_argument.values())
    if facts.amount:
        others = (same for name, same in same_argument.items() if name != facts.tool.amount)
        shares_another = Q(*others, _connector=Q.OR)
        is_similar |= Q(shares_another, amount=facts.amount.amount, currency=facts.amount.currency)
    return facts.known.filter(
        is_similar,
        tool__in=registry.related_tools(facts.tool),
        at__gt=Now() - RECENT,
        outcome__in=[UseOutcome.OPEN, UseOutcome.HAPPENED],
    )


def _describe_uses(uses: QuerySet[Use], limit: int) -> list[EarlierCall]:
    latest = list(uses.defer("marks").order_by("-at")[:limit])
    steps = Step.objects.filter(
        task__in=[use.task for use in latest], idempotency_key__in=[use.key for use in latest]
    )
    rows = steps.values_list("idempotency_key", "task", "position")
    step_of_use = {key: (task, position) for key, task, position in rows}
    described = call_descriptions.of_steps(step_of_use.values())
    # A call that fell back has a use for each of its tools.
    calls: dict[object, EarlierCall] = {}
    for use in latest:
        call = described.get(step_of_use[use.key]) if use.key in step_of_use else None
        identity = (call.task, call.step) if call else use.key
        calls.setdefault(identity, EarlierCall(use.at, call or _describe_pruned(use)))
    return list(calls.values())


def _describe_pruned(use: Use) -> CallDescription:
    summary = plain_name(use.tool)
    if use.amount is not None:
        summary += f": {limits.format_quantity(use.amount, use.currency)}"
    return CallDescription(use.task, 0, use.tool, summary, STATES_OF_USES[use.outcome])


def _unique_of(tool: Tool[..., Any]) -> str | None:
    """Return the `unique` argument of the tool, or of a tool that falls back on it."""
    guarded = (each for each in registry.tools.values() if tool in each.fallbacks)
    return next((each.unique for each in (tool, *guarded) if each.unique), None)
