"""The step of `run.batch`, in the parent task.

The parent is woken only for the larger things: a decision, a new policy, a line that has come back,
and the end of the last line. Replaying it for each line would make a batch's cost grow as its
square.
"""

from collections import Counter, defaultdict
from copy import deepcopy
from decimal import Decimal
from typing import Any, cast
from uuid import UUID

from django.db.models import QuerySet

from agentops.engine import steps, unique
from agentops.engine.batches import creation, dispatch, events, review
from agentops.engine.execution import Execution, park
from agentops.guards import batch_totals, gate, line_flags
from agentops.guards.call_facts import CallFacts
from agentops.guards.policy import versions
from agentops.guards.policy.versions import Version
from agentops.sdk.batches import LineResult
from agentops.sdk.tools import Tool
from agentops.tasks import audit_events, choosers, errors
from agentops.tasks.models import (
    NOT_STARTED,
    OPEN_LINES,
    Batch,
    ErrorKind,
    Line,
    LineStatus,
    Step,
    StepStatus,
    Task,
    WaitingFor,
)
from agentops.tasks.wording import ReportLine, WaitingNote
from approvals.models import Approval, Status
from approvals.wording import BatchText
from audit.messages import Joint, joined
from audit.now import Now

# So many lines are judged under one lock of their task.
LINES_PER_LOCK = 100
JUDGED_FIELDS = [*batch_totals.VERDICT_FIELDS, "flags", "status", "error"]
JUDGED_FIELDS += ["tranche", "needs_new_votes"]
COUNTS = {
    LineStatus.SUCCEEDED: BatchText.LINES_SUCCEEDED,
    LineStatus.FAILED: BatchText.LINES_FAILED,
    LineStatus.DROPPED: BatchText.LINES_DROPPED,
    LineStatus.REJECTED: BatchText.LINES_REJECTED,
    LineStatus.DENIED: BatchText.LINES_DENIED,
    LineStatus.EXPIRED: BatchText.LINES_EXPIRED,
}


def run(execution: Execution, step: Step, tool: Tool[..., Any]) -> None:
    """Run the step until every line has its outcome. Raises Unwind while there is any without."""
    while not step.is_finished:
        version = versions.refresh_cache()
        _judge_lines(execution, step, tool, version)
        with execution.lock_or_requeue() as task:
            batch = task.batches.get(position=step.position)
            if versions.current() != version:
                continue
            if batch.policy_version != version.number:
                _count_started_lines(batch, tool, version)
                review.ask(batch, step, version)
            dispatch.start_lines(batch)
            if Approval.objects.filter(pk=batch.pk, status=Status.PENDING).exists():
                park(task, WaitingFor.APPROVAL, step.summary)
            if batch.lines.filter(status__in=OPEN_LINES).exists():
                park(task, WaitingFor.CHILDREN, WaitingNote.LINES_UNDER_WAY(summary=step.summary))
            _finish(task, batch, step)


def results(execution: Execution, step: Step, tool: Tool[..., Any]) -> list[LineResult]:
    """Return what became of each line of a finished batch."""
    lines = Line.objects.filter(batch=step.output["batch"]).order_by("number")
    done = _successes(step.output["batch"]).filter(error="").only("task", "tool", "output")
    by_task = {each.task_id: each for each in done}
    found = []
    for status, error, task_id in lines.values_list("status", "error", "task"):
        result = stored = None
        if status == LineStatus.SUCCEEDED and (last := by_task.get(task_id)):
            used = tool if last.tool == tool.name else execution.find_tool(last.tool)
            with execution.decoding(WaitingNote.RESULT_DOES_NOT_FIT, step=step):
                result, stored = used.signature.decode_result(last.output), last.output
        # The workflow gets plain text, which it can return or pass on.
        found.append(LineResult(cast(Any, status), result, str(error) or None, stored))
    return found


def shortfalls(step: Step) -> list[str]:
    """Return the note that degrades the parent, unless every line has succeeded."""
    counts = step.output["lines"]
    if counts.keys() == {LineStatus.SUCCEEDED}:
        return []
    parts = (COUNTS[status](line_count=f"{count:,}") for status, count in counts.items())
    return [ReportLine.LINES_NOT_DONE(title=step.summary, counts=joined(parts, Joint.LISTED))]


def close(task: Task, step: Step) -> None:
    """Close the batch of a task that is ending. Its lines' tasks are being stopped already."""
    batch = task.batches.get(position=step.position)
    unsent = batch.lines.filter(status__in=NOT_STARTED, task=None)
    unsent.update(status=LineStatus.DROPPED, error=BatchText.BATCHS_TASK_ENDED())
    Batch.objects.filter(pk=batch.pk).update(finished_at=Now())


def _judge_lines(execution: Execution, step: Step, tool: Tool[..., Any], version: Version) -> None:
    """Judge the lines that this version has not. One that has a task is judged by that task."""
    batch = Batch.objects.get(task=execution.task, position=step.position)
    batch.task = execution.task
    if batch.policy_version == version.number:
        return
    unjudged = batch.lines.filter(status__in=NOT_STARTED, task=None).order_by("number")
    unjudged = unjudged.exclude(policy_version=version.number)
    last = 0
    in_conflict = unique.lines_in_conflict(tool, batch)
    while True:
        execution.requeue_if_time_is_up()
        with execution.lock_or_requeue() as task:
            if not (lines := list(unjudged.filter(number__gt=last)[:LINES_PER_LOCK])):
                return
            limit_sums: dict[str, Decimal] = {}
            for line in lines:
                call = _call_of(execution, batch, line, tool)
                facts = CallFacts(task, call, tool, limit_sums=limit_sums)
                verdict = gate.judge(version, facts)
                verdict.reasons |= unique.reasons_for_line(batch, facts, line.number in in_conflict)
                _store_verdict(line, verdict)
            _record_denials(batch, lines)
            last = lines[-1].number


def _call_of(execution: Execution, batch: Batch, line: Line, tool: Tool[..., Any]) -> Step:
    """Return the line's call as today's code would make it."""
    step = creation.step_for(batch, line)
    with execution.decoding(WaitingNote.ARGUMENTS_DO_NOT_FIT, step=line):
        steps.set_call(step, tool, tool.signature.input(deepcopy(line.args)))
    return step


def _count_started_lines(batch: Batch, tool: Tool[..., Any], version: Version) -> None:
    """Have the open lines with tasks count in this version's totals, before any of them goes on."""
    started = batch.lines.filter(status__in=OPEN_LINES).exclude(task=None)
    limit_sums: dict[str, Decimal] = {}
    for line in started.exclude(policy_version=version.number):
        step = creation.step_for(batch, line)
        step.input = line.args
        verdict = gate.judge(version, CallFacts(batch.task, step, tool, limit_sums=limit_sums))
        batch_totals.store_what_counts(line, verdict)
        line.save(update_fields=batch_totals.COUNTED_FIELDS)


def _store_verdict(line: Line, verdict: gate.Verdict) -> None:
    is_changed = review.has_changed(line, verdict)
    if is_changed or review.new_grounds(line, verdict):
        line.status, line.needs_new_votes = LineStatus.PENDING, True
    else:
        # What its voters were told of stays covered, even if it is no reason at present.
        verdict.reasons = dict(zip(line.grounds, line.reasons, strict=True)) | verdict.reasons
    if is_changed:
        creation.set_call(line, verdict.facts)
    batch_totals.store_verdict(line, verdict)
    line_flags.flag_by_verdict(line, verdict)
    if verdict.denials:
        line.status, line.tranche = LineStatus.DENIED, None
        line.reasons, line.grounds = list(verdict.denials.values()), list(verdict.denials)
        line.error = errors.of_kind(ErrorKind.DENIED, joined(line.reasons))
    line.save(update_fields=None if is_changed else JUDGED_FIELDS)


def _record_denials(batch: Batch, lines: list[Line]) -> None:
    numbers_by_grounds = defaultdict(list)
    for line in lines:
        if line.status == LineStatus.DENIED:
            numbers_by_grounds[tuple(line.grounds)].append(line.number)
    for grounds, numbers in numbers_by_grounds.items():
        body = events.naming_lines("lines", numbers) | {"rules": grounds}
        events.record(batch, "batch.lines_denied", body)


def _finish(task: Task, batch: Batch, step: Step) -> None:
    line_tasks = Task.objects.filter(line__batch=batch)
    # A person may have supplied a line's result, and a result may be a secret.
    chosen = line_tasks.exclude(choosers=[]).values_list("choosers", flat=True).distinct()
    choosers.add(task, (user for users in chosen for user in users))
    outputs = list(_successes(batch.pk).values_list("output", flat=True))
    audit_events.store_secrets(task, audit_events.secrets_in_value(task, outputs))
    counts = Counter(batch.lines.values_list("status", flat=True))
    in_order = {status.value: counts[status] for status in LineStatus if status in counts}
    Batch.objects.filter(pk=batch.pk).update(finished_at=Now())
    steps.succeed(task, step, {"batch": str(batch.pk), "lines": in_order})


def _successes(batch_id: UUID) -> QuerySet[Step]:
    return Step.objects.filter(task__line__batch=batch_id, status=StepStatus.SUCCEEDED, undoes=None)
