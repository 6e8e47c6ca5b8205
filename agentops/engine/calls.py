"""Runs a call of a tool, and decides what to try next when a step of it fails.

Each of these is a step of the call, and the first that succeeds ends it:

1. The tool itself.
2. Each of its fallbacks, in order.
3. Its last good result, if it is a read that keeps one.
4. An escalation to an operator, inside `run.escalating()`. "Retry" there starts again from 1.
"""

from copy import deepcopy
from datetime import timedelta
from functools import partial
from typing import Any

from agentops.engine import approvals, dry_runs, escalations, step_runner, steps, unique
from agentops.engine.execution import Execution
from agentops.engine.steps import Call
from agentops.guards import breakers, loops
from agentops.sdk.run import Checkpoint
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.tasks.models import ErrorKind, LastGood, Step, StepKind, Task
from agentops.tasks.wording import StepNote, WaitingNote
from approvals.kinds import Choice
from audit.now import Now, now
from audit.phrases import duration_message

# What each further step of a call has in common with its first.
INHERITED_FIELDS = (
    *("tool", "effect", "amount", "summary"),
    *("reasoning", "confidence", "evidence", "undoes_id", "label"),
)


def run_call(execution: Execution, call: Call) -> None:
    """Run the call until its last step has its outcome. Raises Unwind if it has to wait."""
    _run_last_step(execution, call)
    while _add_next_step(execution, call):
        _run_last_step(execution, call)

    last = call.steps[-1]
    if last.is_simulated:
        return
    if any(tool.unique for tool in (call.tool, *call.tool.fallbacks)):
        with execution.lock_task():
            unique.finish(call.steps)
    if call.tool.last_good and last.tries and not (last.error or execution.task.is_dry_run):
        _store_last_good(execution.task, call.tool, last)


def as_checkpoint(call_steps: list[Step]) -> Checkpoint:
    """Return the outcome of a finished call, with what its reviewers wrote."""
    last = call_steps[-1]
    # A model is to read of a copied call just what it read of the original.
    ids = [step.copy_of for step in call_steps if step.copy_of]
    originals = []
    if ids:
        originals = list(
            Step.objects.filter(pk__in=ids).order_by("position").only("approval", "note")
        )
    comments = approvals.reviewer_comments(originals or call_steps)
    note = originals[-1].note if originals else "" if last.is_simulated else last.note
    error = steps.error_for_workflow(call_steps) if last.error_kind else None
    input, output = deepcopy((last.input, last.output))
    return Checkpoint(last.tool, input, output, error, bool(last.edits), comments, str(note))


def _run_last_step(execution: Execution, call: Call) -> None:
    step = call.steps[-1]
    if step.is_finished:
        return
    execution.requeue_if_time_is_up()
    if step.kind == StepKind.ESCALATION:
        if execution.task.is_dry_run:
            with execution.lock_or_requeue() as task:
                dry_runs.end_at(task, step)
        escalations.escalate_call(execution, call.steps)
        return
    # The call's own tools go before the registry's: an agent's are tied to its conversation.
    own = {tool.name: tool for tool in (call.tool, *call.tool.fallbacks)}
    tool = own.get(step.tool) or execution.find_tool(step.tool)
    step_runner.run_step(execution, call, tool, partial(_has_alternative, execution.task, call))


def _add_next_step(execution: Execution, call: Call) -> bool:
    """Add the next thing to try to the call, and return whether there was one."""
    last = call.steps[-1]
    # Doing a blocked call by another route would get round whoever blocked it.
    if last.succeeded or last.was_blocked or last.is_simulated:
        return False
    if last.kind == StepKind.ESCALATION:
        if last.output == Choice.RETRY:
            _add_tool_step(execution, call, StepKind.RETRY, call.tool)
        return bool(last.output == Choice.RETRY)
    # A precondition that does not hold is no reason to get the same done another way.
    if last.error_kind != ErrorKind.CHECK_FAILED:
        if untried := _untried_fallbacks(call):
            _add_tool_step(execution, call, StepKind.FALLBACK, untried[0])
            return True
        if last_good := _find_last_good(execution.task, call):
            _use_last_good(execution, _add_step(execution, call, StepKind.LAST_GOOD), last_good)
            return True
    if call.blocks.escalating:
        _add_step(execution, call, StepKind.ESCALATION)
    return call.blocks.escalating


def _has_alternative(task: Task, call: Call) -> bool:
    """Whether the call can do without its current tool, and need not wait for that breaker."""
    usable = [tool for tool in _untried_fallbacks(call) if not breakers.is_open(tool)]
    return bool(call.blocks.optional or usable or _find_last_good(task, call))


def _untried_fallbacks(call: Call) -> list[Tool[..., Any]]:
    # An operator's retry starts afresh.
    start = max(n for n, step in enumerate(call.steps) if n == 0 or step.kind == StepKind.RETRY)
    tried = {step.tool for step in call.steps[start:]}
    return [tool for tool in call.tool.fallbacks if tool.name not in tried]


def _add_tool_step(execution: Execution, call: Call, kind: StepKind, tool: Tool[..., Any]) -> None:
    first = call.steps[0]
    with execution.decoding(WaitingNote.FALLBACK_DOES_NOT_FIT, step=first, tool=tool.name):
        input = tool.signature.input(deepcopy(call.input))
    step = _add_step(execution, call, kind)
    step.tool, step.is_simulated = tool.name, execution.task.simulates(tool.effect)
    steps.set_call(step, tool, input)
    if step.undoes_id:
        step.summary, step.amount = first.summary, first.amount


def _add_step(execution: Execution, call: Call, kind: StepKind) -> Step:
    first, last = call.steps[0], call.steps[-1]
    fields = {name: getattr(first, name) for name in INHERITED_FIELDS}
    fields |= {"input": call.input, "edits": last.edits, "makers": last.makers}
    if last.edits:
        fields |= {"summary": call.tool.sentence(call.input), "amount": last.amount}
    call.steps.append(execution.add_step(kind=kind, **fields))
    return call.steps[-1]


def _store_last_good(task: Task, tool: Tool[..., Any], step: Step) -> None:
    # Dated by the step, because a replay may pass here again much later.
    at = Step.objects.values_list("finished_at", flat=True).get(pk=step.pk)
    if at and step.tool == tool.name:
        key = _last_good_key(task, tool, step.input)
        expires_at = at + timedelta(seconds=tool.last_good)
        fields = {"output": step.output, "at": at, "expires_at": expires_at}
        LastGood.objects.get_or_create(key=key, defaults=fields)
        LastGood.objects.filter(key=key, at__lt=at).update(**fields)


def _find_last_good(task: Task, call: Call) -> LastGood | None:
    if not call.tool.last_good:
        return None
    fresh = LastGood.objects.filter(at__gte=Now() - timedelta(seconds=call.tool.last_good))
    return fresh.filter(key=_last_good_key(task, call.tool, call.input)).first()


def _use_last_good(execution: Execution, step: Step, last_good: LastGood) -> None:
    with execution.lock_or_requeue() as task:
        step.note = StepNote.LAST_GOOD_USED(age=duration_message(now() - last_good.at))
        steps.succeed(task, step, last_good.output, as_of=last_good.at.isoformat())


def _last_good_key(task: Task, tool: Tool[..., Any], input: dict[str, Json]) -> str:
    # Only the tool's author knows whether a `timestamp` is what the read is about.
    call = loops.fingerprint(tool, input) if "volatile" in tool.options else [tool.name, input]
    # A tool can read the metadata, so one customer's result must not answer for another's.
    # Nor must one team's answer for another's.
    return digest([call, task.metadata, task.team] if task.team else [call, task.metadata])
