"""A person's decision on an approval, recorded together with what follows from it."""

from collections.abc import Sequence
from functools import partial

from django.core.exceptions import ValidationError
from django.db import transaction

from agentops.accounts.callers import Caller
from agentops.engine import edits
from agentops.guards import changes
from agentops.sdk import registry
from agentops.sdk.errors import Unstorable
from agentops.sdk.values import Json
from agentops.tasks import events
from agentops.tasks.models import Step, Task
from agentops.tasks.submit import storable_as
from agentops.tasks.waking import lock, wake
from approvals import decisions
from approvals.decisions import Conflict
from approvals.models import Approval

WITH_A_RESULT = {"happened", "supply", "answer"}
SHAPES = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    type(None): "null",
}


@transaction.atomic
def decide(
    caller: Caller,
    approval: Approval,
    choice: str,
    *,
    digest: str,
    comment: str = "",
    results: Sequence[Json] = (),
    args: dict[str, Json] | None = None,
) -> Approval:
    """`results` are the readings of what the person gave as a result; the first that fits wins."""
    if args is not None and choice != "edit":
        raise ValidationError("args go only with the decision edit. Nothing was decided.")
    if approval.task is None:
        return changes.decide(caller, approval, choice, digest, comment)
    task = lock(approval.task)
    decided = decisions.decide(
        approval.pk,
        caller.checker,
        choice,
        digest=digest,
        comment=comment,
        result=partial(_result, task, approval, choice, results),
        edited=partial(edits.edited, task, caller.checker.id, args),
        redact=partial(events.redacted, task),
    )
    if choice == "edit" or not decided.is_pending:
        wake(task)
    return decided


def step_of(approval: Approval) -> Step | None:
    """None once it is pruned, which it never is while the approval is pending."""
    return Step.objects.filter(task=approval.task, position=approval.subject["step"]).first()


def _result(task: Task, approval: Approval, choice: str, results: Sequence[Json]) -> Json:
    if results and choice not in WITH_A_RESULT:
        raise ValidationError(f"The decision {choice} takes no result. Leave that empty.")
    if choice == "answer":
        return _answer(approval.subject["args"]["options"], results)
    if choice == "supply" and approval.tool == "run.escalate":
        if not results:
            raise ValidationError("Give what the task is to go on with as the result.")
        return storable_as("result", results[0])
    if choice == "supply":
        return (
            None if approval.subject["is_undo"] else _fitted(task, approval.tool, results or [None])
        )
    if approval.kind != "outcome":
        return None
    step = step_of(approval)
    late = step and step.late_success()
    if choice == "did_not_happen":
        if late:
            raise Conflict(f"Attempt {late.number} has since reported that it succeeded.")
        return None
    if approval.subject["is_undo"]:
        return None
    return _fitted(task, approval.tool, results or [late.late_output if late else None])


def _answer(options: list[Json], results: Sequence[Json]) -> Json:
    """The workflow was written for its options, so an amendment has to be shaped like one."""
    if not results:
        raise ValidationError("Give the answer as the result.")
    shapes = [_shape(option) for option in options]
    for result in results:
        if not shapes or _shape(result) in shapes:
            return storable_as("answer", result)
    raise ValidationError(f"The answer has to be like an option: {' or '.join(sorted({*shapes}))}.")


def _shape(value: Json) -> str:
    if isinstance(value, dict):
        fields = (f"{key} as {_shape(value[key])}" for key in sorted(value))
        return f"an object with {', '.join(fields)}"
    return SHAPES[type(value)]


def _fitted(task: Task, name: str, results: Sequence[Json]) -> Json:
    """The workflow will go on with this result, so it must be one that the tool could give."""
    if (tool := registry.tool_of(task.workflow, name)) is None:
        raise Conflict(f"This server has no tool named {name!r} to check the result against.")
    for result in results:
        try:
            return tool.signature.accept_result(result)
        except Unstorable as error:
            problem = error
    raise ValidationError(f"Give the result that {name} would have returned. {problem}.")
