"""A person's decision on a task's approval, recorded together with the task's wake-up."""

from collections.abc import Sequence
from functools import partial

from django.core.exceptions import ValidationError
from django.db import transaction

from agentops.accounts.callers import Caller
from agentops.sdk import registry
from agentops.sdk.errors import Unstorable
from agentops.sdk.values import Json
from agentops.tasks import events
from agentops.tasks.models import Step
from agentops.tasks.waking import lock, wake
from approvals import decisions
from approvals.decisions import Conflict
from approvals.models import Approval


@transaction.atomic
def decide(
    caller: Caller,
    approval: Approval,
    choice: str,
    *,
    digest: str,
    comment: str = "",
    results: Sequence[Json] = (),
) -> Approval:
    """`results` are the readings of what the person gave as a result; the first that fits wins."""
    assert approval.task, "every kind of approval is about a step"
    task = lock(approval.task)
    decided = decisions.decide(
        approval.pk,
        caller.checker,
        choice,
        digest=digest,
        comment=comment,
        result=partial(_result, approval, choice, results),
        redact=partial(events.redacted, task),
    )
    wake(task)
    return decided


def step_of(approval: Approval) -> Step:
    return Step.objects.get(task=approval.task, position=approval.subject["step"])


def _result(approval: Approval, choice: str, results: Sequence[Json]) -> Json:
    if results and choice != "happened":
        raise ValidationError("A result goes only with the decision that the call happened.")
    if approval.kind != "outcome":
        return None
    late = step_of(approval).late_success()
    if choice == "did_not_happen":
        if late:
            raise Conflict(f"Attempt {late.number} has since reported that it succeeded.")
        return None
    return _fitted(approval.tool, results or [late.late_output if late else None])


def _fitted(name: str, results: Sequence[Json]) -> Json:
    """The workflow will go on with this result, so it must be one that the tool could give."""
    if name not in registry.tools:
        raise Conflict(f"This server has no tool named {name!r} to check the result against.")
    for result in results:
        try:
            return registry.tools[name].signature.encode_result(result)
        except Unstorable as error:
            problem = error
    raise ValidationError(f"Give the result that {name} would have returned. {problem}.")
