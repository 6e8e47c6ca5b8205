"""Records a person's decision on a request, and wakes the task that waits for it.

This runs in the web process, and moves no task. The `approvals` package checks who may decide.
This module checks what they bring: an answer, a supplied result, or edited arguments.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import translation
from django.utils.translation import gettext, pgettext, pgettext_lazy

from agentops.accounts.callers import Caller
from agentops.engine import approvals, deploys, steps
from agentops.engine.batches import decisions as batch_decisions
from agentops.exceptions import Conflict
from agentops.guards import change_requests, gate
from agentops.guards.call_facts import CallFacts
from agentops.guards.declared_tools import DeclaredTool, OutsideTool
from agentops.guards.policy import versions
from agentops.sdk import registry
from agentops.sdk.errors import Unstorable, suggest, why_invalid
from agentops.sdk.values import Json, digest
from agentops.tasks import audit_events
from agentops.tasks.files import access as file_access
from agentops.tasks.models import Step, Task, lock_task
from agentops.tasks.queue import wake
from agentops.tasks.submit import to_storable
from approvals import decisions
from approvals.kinds import Choice, Kind
from approvals.models import Approval
from approvals.requests import Draft
from audit import phrases
from audit.messages import translated

CHOICES_WITH_A_RESULT = {Choice.HAPPENED, Choice.SUPPLY, Choice.ANSWER}
SHAPES = {
    str: pgettext_lazy("shape of an answer", "text"),
    int: pgettext_lazy("shape of an answer", "a number"),
    float: pgettext_lazy("shape of an answer", "a number"),
    bool: pgettext_lazy("shape of an answer", "true or false"),
    list: pgettext_lazy("shape of an answer", "a list"),
    type(None): pgettext_lazy("shape of an answer", "null"),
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
    drop: Collection[int] = (),
    shown: Mapping[str, Json] | None = None,
) -> Approval:
    """Record the caller's decision, and return the request as it then stands.

    `results` are the possible readings of what the person gave as a result, and the first that
    fits is used. `args` are the arguments that an edit changes. `drop` has the numbers of
    the lines that an approval of a batch leaves out. `shown` is what the person had before them,
    from `web.as_shown`.
    """
    if args is not None and choice != Choice.EDIT:
        raise ValidationError("args go only with the decision edit. Nothing was decided.")
    if drop and not (approval.is_batch and choice == Choice.APPROVE):
        raise ValidationError("drop goes only with approving a batch. Nothing was decided.")
    if results and approval.is_batch:
        raise ValidationError(f"The decision {choice[:50]} takes no result. Leave that empty.")
    try:
        if approval.task is None:
            return change_requests.decide(caller, approval, choice, digest, comment, shown)
        task = lock_task(approval.task)
        if choice in (Choice.APPROVE, Choice.EDIT) and (why := deploys.why_not_approve(approval)):
            raise Conflict(translated(why))
        if approval.is_batch:
            return batch_decisions.decide(
                task,
                approval,
                caller.checker,
                choice,
                digest=digest,
                comment=comment,
                drop=drop,
                shown=shown,
            )
        file_access.give_to_task(caller, task, [args, list(results)])
        decided = decisions.decide(
            approval.pk,
            caller.checker,
            choice,
            digest=digest,
            comment=comment,
            result=partial(_checked_result, task, approval, choice, results),
            edited=partial(_edited_draft, task, caller.checker.id, args),
            redact=partial(audit_events.redacted, task),
            shown=shown,
        )
    except decisions.StaleDecision as error:
        raise Conflict(*error.args) from None
    if choice == Choice.EDIT or not decided.is_pending:
        wake(task)
    return decided


def step_of(approval: Approval) -> Step | None:
    """Return the step that a request is about. It is pruned only after the request has closed."""
    return Step.objects.filter(task=approval.task, position=approval.step_subject.step).first()


def _checked_result(task: Task, approval: Approval, choice: str, results: Sequence[Json]) -> Json:
    """Return the result to store with this decision, or None if it takes none."""
    subject = approval.step_subject
    if results and choice not in CHOICES_WITH_A_RESULT:
        raise ValidationError(f"The decision {choice} takes no result. Leave that empty.")
    if choice == Choice.ANSWER:
        return _checked_answer(subject.args["options"], results)
    if choice == Choice.SUPPLY and approval.tool == "run.escalate":
        if not results:
            raise ValidationError(gettext("Give what the task is to go on with as the result."))
        return to_storable("result", results[0])
    if choice == Choice.SUPPLY:
        return None if subject.is_undo else _as_tool_result(task, approval.tool, results or [None])
    if approval.kind != Kind.OUTCOME:
        return None
    step = step_of(approval)
    late = step and step.late_success()
    if choice == Choice.DID_NOT_HAPPEN and late:
        message = gettext("Attempt {number} has since reported that it succeeded.")
        raise Conflict(message.format(number=late.number))
    if choice == Choice.DID_NOT_HAPPEN or subject.is_undo:
        return None
    return _as_tool_result(task, approval.tool, results or [late.late_output if late else None])


def _checked_answer(options: list[Json], results: Sequence[Json]) -> Json:
    """Return the answer to a question. The workflow expects one that is shaped like an option."""
    if not results:
        raise ValidationError("Give the answer as the result.")
    shapes = [_shape(option) for option in options]
    for result in results:
        if not shapes or _shape(result) in shapes:
            return to_storable("answer", result)
    message = gettext("The answer has to be like an option: {shapes}.")
    raise ValidationError(message.format(shapes=phrases.either(sorted({*shapes}))))


def _shape(value: Json) -> str:
    if isinstance(value, dict):
        field = pgettext("shape of an answer", "{key} as {shape}")
        fields = (field.format(key=key, shape=_shape(value[key])) for key in sorted(value))
        return gettext("an object with {fields}").format(fields=phrases.listed(fields))
    return str(SHAPES[type(value)])


def _as_tool_result(task: Task, name: str, results: Sequence[Json]) -> Json:
    """Return the first reading that the tool could have returned. The workflow goes on with it."""
    if (tool := registry.find_tool(task.workflow, name)) is None:
        message = gettext("This server has no tool named {name} to check the result against.")
        raise Conflict(message.format(name=repr(name)))
    for result in results:
        try:
            return tool.signature.accept_result(result)
        except Unstorable as error:
            problem = error
    message = gettext("Give the result that {name} would have returned. {problem}.")
    raise ValidationError(message.format(name=name, problem=problem))


def _edited_draft(
    task: Task, editor: int, args: dict[str, Json] | None, approval: Approval
) -> Draft:
    """Write the request as it is with these arguments. Those left out keep their values.

    Only the request changes here. The task's worker copies the edit into the step.
    """
    if (tool := registry.find_tool(task.workflow, approval.tool)) is None:
        message = gettext("This server has no tool named {name} to check the edit against.")
        raise Conflict(message.format(name=repr(approval.tool)))
    subject = approval.step_subject
    step = task.steps.get(position=subject.step)
    if step.may_have_happened():
        raise Conflict(
            gettext("An earlier attempt may have happened, so the call cannot be changed.")
        )
    # Nothing here knows which other arguments an outside agent's function would take.
    if isinstance(tool, OutsideTool) and (unknown := (args or {}).keys() - subject.args.keys()):
        name = min(unknown)
        raise ValidationError(f"The call has no argument {name!r}. {suggest(name, subject.args)}")
    try:
        input = tool.signature.input(tool.signature.taken_from(subject.args) | (args or {}))
    except Exception as error:  # Also the app's own validators.
        message = pgettext("why edited arguments are not valid", "{why}")
        raise ValidationError(message.format(why=why_invalid(error))) from None
    if not args or digest(input) == digest(subject.args):
        raise ValidationError(gettext("The edit changes no argument."))

    # The step keeps its key here, so that its own earlier use is not counted against it.
    step.edits = subject.edits + 1
    # The draft is stored, so nothing in it may depend on the editor's language.
    with translation.override(None):
        steps.set_input(step, tool, input)
        verdict = gate.judge(versions.current(), CallFacts(task, step, tool))
        draft = None if verdict.denials else approvals.draft_for_call(task, verdict)
    if draft is None:
        denials = map(translated, verdict.denials.values())
        raise ValidationError([gettext("The edited call would be denied."), *denials])
    audit_events.store_secrets(task)
    needs_another_checker = tool.amount is not None or tool.irreversible or tool.steers
    needs_another_checker |= isinstance(tool, DeclaredTool) and tool.is_undeclared
    if needs_another_checker and not settings.AGENTOPS_SINGLE_PERSON:
        return replace(draft, makers=[*draft.makers, editor])
    return draft
