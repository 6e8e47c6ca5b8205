"""The rows of the lists of tasks and of requests, each with where its calls stand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import Case, F, QuerySet, When
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts.models import User
from agentops.tasks import call_descriptions
from agentops.tasks.batch_progress import Tally
from agentops.tasks.call_states import MAY_HAVE_HAPPENED, CallDescription, CallState
from agentops.tasks.models import Task, WaitingFor
from agentops.tasks.plain_words import plain, plain_error, plain_name, plain_reasons, plain_summary
from agentops.tasks.wording import Summary
from approvals.kinds import RESCUE_KINDS, Kind
from approvals.models import Approval
from audit.messages import translated

STEPS_READ_PER_ROW = 10
CALLS_SHOWN_PER_ROW = 3
# While a task has such a call, that call's own sentence says what the task waits for.
OPEN_STATES = (
    *MAY_HAVE_HAPPENED,
    CallState.NOT_SENT,
    CallState.BEING_UNDONE,
    CallState.UNDO_FAILED,
)
# The title of stuck work, by its kind and by whether it is about an undoing.
TITLES = {
    (Kind.OUTCOME, False): gettext_lazy("Did this happen? {summary}"),
    (Kind.OUTCOME, True): gettext_lazy("Was this undone? {summary}"),
    (Kind.ESCALATION, False): gettext_lazy("Stuck: {summary}"),
    (Kind.ESCALATION, True): gettext_lazy("Could not be undone: {summary}"),
}
# Longer than any deadline, so that stuck work sorts before all routine requests.
HEAD_START = timedelta(days=100 * 365)


@dataclass(frozen=True)
class TaskRow:
    task: Task
    # Its latest calls. Those in one of the OPEN_STATES come first.
    calls: list[CallDescription]
    has_more_calls: bool
    note: str


@dataclass(frozen=True)
class RequestRow:
    approval: Approval
    makers: list[User]
    task_title: str
    call: CallDescription | None
    # The most serious reason for asking.
    reason: str


def for_tasks(tasks: Iterable[Task]) -> list[TaskRow]:
    """Return a row for each task."""
    tasks = list(tasks)
    described = call_descriptions.of_tasks(tasks, STEPS_READ_PER_ROW)
    rows = []
    for task in tasks:
        found = described[task.pk]
        calls = sorted(found.calls, key=lambda call: call.state not in OPEN_STATES)
        has_more = len(calls) > CALLS_SHOWN_PER_ROW or not found.is_complete
        is_explained = task.failed_at and any(call.state == CallState.NOT_DONE for call in calls)
        note = "" if is_explained and not task.waiting_for else task_note(task, calls)
        rows.append(TaskRow(task, calls[:CALLS_SHOWN_PER_ROW], has_more, note))
    return rows


def for_requests(approvals: Sequence[Approval]) -> list[RequestRow]:
    """Return a row for each request."""
    if not approvals:
        return []
    users = User.objects.in_bulk({pk for approval in approvals for pk in approval.makers})
    tasks = Task.objects.only("title", "workflow", "tool").in_bulk(
        {each.task for each in approvals}
    )
    calls = call_descriptions.of_requests(approvals)
    return [
        RequestRow(
            approval,
            makers=[users[pk] for pk in approval.makers],
            task_title=task_title(tasks[approval.task]) if approval.task else "",
            call=calls.get(approval.pk),
            reason=_main_reason(approval),
        )
        for approval in approvals
    ]


def with_urgency(approvals: QuerySet[Approval]) -> QuerySet[Any]:
    """Add `urgency` to sort by: stuck work first, and then the soonest deadline."""
    is_stuck = When(kind__in=RESCUE_KINDS, then=F("deadline") - HEAD_START)
    return approvals.annotate(urgency=Case(is_stuck, default=F("deadline")))


def task_title(task: Task) -> str:
    """Return the task's title. One without any is called by its workflow's name."""
    return plain_summary(task.title) or plain_name(task.tool or task.workflow)


def request_title(approval: Approval) -> str:
    """Return what a request asks, in one line."""
    if approval.is_batch:
        lines = Tally(approval.args["lines"], []).lines
        return gettext("{title}: {lines}").format(title=approval.args["title"], lines=lines)
    if approval.kind not in RESCUE_KINDS:
        return plain_summary(approval.summary)
    summary, is_undo = approval.summary, approval.step_subject.is_undo
    if is_undo:
        # The title names the call that is being undone.
        summary = summary.removeprefix(Summary.UNDO_OF(summary=""))
    return TITLES[Kind(approval.kind), is_undo].format(summary=plain_summary(summary))


def task_note(task: Task, calls: Sequence[CallDescription]) -> str:
    """Say what the task waits for or why it has ended, unless one of its calls says that."""
    if task.pause:
        return translated(task.pause)
    if task.waiting_for == WaitingFor.CODE:
        # This one is for a developer, who needs it word for word.
        return translated(task.waiting_note)
    if not task.waiting_for:
        return plain_error(task.error)
    is_about_a_call = any(call.state in OPEN_STATES for call in calls)
    return "" if is_about_a_call else plain_summary(task.waiting_note)


def _main_reason(approval: Approval) -> str:
    if approval.kind == Kind.QUESTION or not approval.reasons:
        return ""
    # The reasons of stuck work are its attempts, of which the last says most.
    is_stuck = approval.kind in RESCUE_KINDS
    return plain(approval.reasons[-1]) if is_stuck else plain_reasons(approval)[0]
