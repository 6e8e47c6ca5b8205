"""Says where calls stand. `describe` is the rule, and the other functions choose the calls.

A call is described from its stored steps (`call_records`). There are two exceptions. An allowed
call that is held back before its first attempt has no step yet, so its task's note describes it.
A task whose steps have been pruned is described from its report.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from uuid import UUID

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import OuterRef, Q

from agentops.sdk import registry
from agentops.sdk.money import Money
from agentops.sdk.values import Json
from agentops.tasks import call_records, family, undo_rules
from agentops.tasks.call_records import CallRecord, StepKey
from agentops.tasks.call_states import CallDescription, CallDetail, CallState
from agentops.tasks.models import ErrorKind, Step, StepKind, StepStatus, Task, WaitingFor
from agentops.tasks.models.report import ReportEntry
from agentops.tasks.plain_words import plain_summary, with_plain_english
from agentops.tasks.wording import ReportLine, StepNote, WaitingNote
from approvals.kinds import Choice, Kind
from approvals.models import Approval, Status
from audit.messages import Message, joined
from audit.models import Event

MAX_STEPS_PER_TASK = 1000
MAX_FAMILY_MEMBERS = 300
MIN_STEPS_PER_MEMBER = 10
HELD_NOTES = (WaitingNote.NEXT_CALL, WaitingNote.BREAKER_OPEN, WaitingNote.LIMIT_USED_UP)
TURNED_DOWN = (Status.REJECTED, Status.SENT_BACK, Status.EXPIRED)

# A state, its sentence, and since when the call has been in it.
StateDetail = tuple[CallState, str, datetime | None]


@dataclass(frozen=True)
class TaskCalls:
    """A task's calls that have an effect, oldest first."""

    calls: list[CallDescription]
    # False if it has earlier ones that are left out.
    is_complete: bool


def of_tasks(
    tasks: Sequence[Task],
    limit: int = MAX_STEPS_PER_TASK,
    undone_together: Collection[UUID] = (),
) -> dict[UUID, TaskCalls]:
    """Describe the latest calls of each task, from up to `limit` steps. Reads are left out."""
    if not tasks:
        return {}
    effects = Step.objects.filter(task=OuterRef("pk")).exclude(effect="read")
    latest = ArraySubquery(effects.order_by("-position").values("pk")[: limit + 1])
    ids = dict(Task.objects.filter(pk__in=[task.pk for task in tasks]).values_list("pk", latest))
    wanted = Q(pk__in=[id for of_task in ids.values() for id in of_task[:limit]])
    records = call_records.read(wanted, undone_together)

    calls: dict[UUID, dict[StepKey, CallDescription]] = {task.pk: {} for task in tasks}
    for (task_id, _), record in sorted(records.items(), key=lambda item: item[0]):
        calls[task_id][record.task.pk, record.last.position] = describe(record)
    reported = _from_reports([task.pk for task in tasks if task.pruned_at])
    return {
        task.pk: TaskCalls(
            [
                *reported.get(task.pk, []),
                *calls[task.pk].values(),
                *held_without_a_step(task, records),
            ],
            is_complete=len(ids.get(task.pk, [])) <= limit,
        )
        for task in tasks
    }


def of_family(task: Task) -> TaskCalls:
    """Describe the calls of a task and of its descendants."""
    return of_families([task], family.descendants(task, limit=MAX_FAMILY_MEMBERS))


def of_families(
    tasks: Sequence[Task], descendants: Sequence[Task], undone_together: Collection[UUID] = ()
) -> TaskCalls:
    """Describe the calls of these tasks and of their descendants, as one list."""
    members = list({task.pk: task for task in (*tasks, *descendants)}.values())
    limit = max(MAX_STEPS_PER_TASK // len(members), MIN_STEPS_PER_MEMBER) if members else 0
    by_task = of_tasks(members[:MAX_FAMILY_MEMBERS], limit, undone_together)
    # A parent that undoes a child's call lists that call too.
    calls = {(call.task, call.step): call for each in by_task.values() for call in each.calls}
    is_complete = len(by_task) == len(members) and all(c.is_complete for c in by_task.values())
    return TaskCalls(list(calls.values()), is_complete)


def of_requests(approvals: Iterable[Approval]) -> dict[UUID, CallDescription]:
    """Describe the call that each request is about, by the request's id.

    A request about an undoing gets the call that is being undone. One that is about no call, such
    as a question, is left out.
    """
    keys = {
        approval: (approval.task, approval.step_subject.step)
        for approval in approvals
        if approval.task and not (approval.is_batch or approval.tool.startswith("run."))
    }
    described = of_steps(keys.values())
    return {approval.pk: described[key] for approval, key in keys.items() if key in described}


def of_steps(keys: Collection[StepKey]) -> dict[StepKey, CallDescription]:
    """Describe the call that each of these steps belongs to, or undoes."""
    if not keys:
        return {}
    # Quicker than a condition for each key, although it also finds some steps that are not wanted.
    near = Step.objects.filter(
        task__in={task for task, _ in keys}, position__in={n for _, n in keys}
    )
    ids = {
        (task, position): id for task, position, id in near.values_list("task", "position", "pk")
    }
    wanted = Q(pk__in=[ids[key] for key in keys if key in ids])
    described = {key: describe(record) for key, record in call_records.read(wanted).items()}
    reported = _from_reports([task for task, step in keys if (task, step) not in described])
    return described | {(c.task, c.step): c for calls in reported.values() for c in calls}


def describe(record: CallRecord) -> CallDescription:
    """Say where one call stands."""
    last, why_it_stays = record.last, _why_it_stays(record)
    state, detail, since = _state(record, why_it_stays)
    summary, amount = _summary_and_amount(record)
    is_receipt = last.succeeded and type(record.result) in (str, int)
    return CallDescription(
        task=last.task_id,
        step=last.position,
        tool=last.tool,
        summary=plain_summary(summary),
        state=state,
        detail=with_plain_english(detail),
        since=since,
        amount=amount,
        result=str(record.result) if is_receipt else "",
        stands_in_for=_stands_in_for(record) if last.kind == StepKind.FALLBACK else "",
        why_it_stays=with_plain_english(why_it_stays),
    )


def held_without_a_step(task: Task, stored: Collection[StepKey]) -> list[CallDescription]:
    """Describe the call that the task's note says is held, unless its step is `stored`."""
    note = task.waiting_note
    if not isinstance(note, Message) or note.wording not in HELD_NOTES:
        return []
    values = note.values
    if "step" in values:
        is_stored = (task.pk, int(values["step"])) in stored
    else:
        # An earlier version wrote this note, and it has only the summary.
        is_stored = Step.objects.filter(task=task.pk, finished_at=None).exists()
    if is_stored or values.get("effect") == "read" or values.get("undoes"):
        return []
    amount = Money(values["amount"], values["currency"]) if values.get("amount") else None
    summary = plain_summary(values["summary"])
    position, tool = int(values.get("step", 0)), values.get("tool", "")
    detail = with_plain_english(_why_not_sent(task, None))
    return [
        CallDescription(task.pk, position, tool, summary, CallState.NOT_SENT, detail, None, amount)
    ]


def _state(record: CallRecord, why_it_stays: str) -> StateDetail:
    last = record.last
    if last.is_repeat:
        return CallState.NOT_REPEATED, last.note, last.finished_at
    if record.undoing:
        return _state_of_undoing(record.undoing)
    if record.has_succeeded:
        detail = CallDetail.MAY_BE_DOUBLED() if _may_be_doubled(record) else last.note
        if why_it_stays:
            # The reason why a supplied result stays already has its note in it.
            details = [detail] if detail not in why_it_stays else []
            return CallState.PERMANENT, joined([*details, why_it_stays]), last.finished_at
        if record.is_rolling_back and last.effect != "read":
            return CallState.BEING_UNDONE, CallDetail.UNDO_AWAITS(), None
        return CallState.DONE, detail, last.finished_at
    if doubt := _doubt(record):
        return doubt
    if record.has_failed:
        return (
            CallState.NOT_DONE,
            _why_it_failed(record.steps[-2] if record.choice else last),
            last.finished_at,
        )
    if last.approval and last.approval.status in TURNED_DOWN:
        # Its worker has yet to act on the decision.
        has_expired = last.approval.status == Status.EXPIRED
        wording = CallDetail.NOT_DECIDED_IN_TIME if has_expired else CallDetail.TURNED_DOWN
        return CallState.NOT_DONE, wording(), last.approval.closed_at
    return CallState.NOT_SENT, _why_not_sent(record.task, last), None


def _doubt(record: CallRecord) -> StateDetail | None:
    """Return the state of a call that has not succeeded, unless it surely had no effect."""
    last, running = record.last, record.running
    if running and (running.deadline > record.read_at or last.effect == "read"):
        return CallState.IN_FLIGHT, CallDetail.NO_ANSWER_YET(), running.started_at
    if last.effect == "read":
        return None
    if record.late_successes and last.is_finished:
        return CallState.PERMANENT, CallDetail.HAPPENED_AFTER_ALL(), None
    if record.late_successes:
        return CallState.UNKNOWN, CallDetail.ANSWERED_LATE(), None
    if running:
        return CallState.UNKNOWN, CallDetail.NO_ANSWER_IN_TIME(), None
    if last.status == StepStatus.RUNNING:
        # Its answer was stored between two of the queries.
        return CallState.IN_FLIGHT, CallDetail.NO_ANSWER_YET(), None
    if last.in_doubt and record.choice != Choice.DID_NOT_HAPPEN:
        return CallState.UNKNOWN, _how_it_is_found_out(record), None
    if record.abandoned:
        return CallState.UNKNOWN, CallDetail.MAY_STILL_LAND(), None
    return None


def _state_of_undoing(undoing: CallRecord) -> StateDetail:
    last = undoing.last
    if undoing.has_succeeded or undoing.late_successes:
        return CallState.UNDONE, last.note, last.finished_at
    if doubt := _doubt(undoing):
        state, _, since = doubt
        is_sent = state == CallState.IN_FLIGHT
        detail = CallDetail.UNDO_SENT if is_sent else CallDetail.UNDO_MAY_HAVE_HAPPENED
        return CallState.BEING_UNDONE, detail(), since
    if undoing.has_failed:
        error = last.error or undoing.steps[0].error
        return CallState.UNDO_FAILED, CallDetail.UNDO_GAVE_UP(error=error), last.finished_at
    if last.approval and last.approval.is_pending:
        return CallState.UNDO_FAILED, CallDetail.UNDO_AWAITS_RESCUE(), last.created_at
    is_halted = undoing.task.waiting_for == WaitingFor.KILL_SWITCH
    detail = CallDetail.UNDO_AWAITS_RELEASE if is_halted else CallDetail.UNDO_AWAITS
    return CallState.BEING_UNDONE, detail(), None


def _how_it_is_found_out(record: CallRecord) -> str:
    approval, note = record.last.approval, record.task.waiting_note
    if approval and approval.is_pending and approval.kind == Kind.OUTCOME:
        return CallDetail.OPERATOR_IS_ASKED()
    is_stopped = record.task.pause or record.task.ending or (approval and approval.is_pending)
    if record.last.status == StepStatus.PENDING and not is_stopped:
        return CallDetail.WILL_BE_REPEATED()
    if record.task.waiting_for == WaitingFor.KILL_SWITCH:
        return CallDetail.CHECKED_AFTER_RELEASE()
    if WaitingNote.VERIFY_LATER.made(note):
        return CallDetail.BEING_CHECKED()
    if WaitingNote.ASK_OPERATOR_LATER.made(note):
        return CallDetail.OPERATOR_WILL_BE_ASKED()
    return CallDetail.LEFT_UNKNOWN() if record.task.is_final else CallDetail.NOT_YET_KNOWN()


def _why_not_sent(task: Task, step: Step | None) -> str:
    note, approval = task.waiting_note, step.approval if step else None
    values = note.values if isinstance(note, Message) else {}
    if task.ending:
        return CallDetail.WILL_NOT_BE_SENT()
    if approval and approval.is_pending:
        is_stuck = approval.kind == Kind.ESCALATION
        return CallDetail.AWAITS_RESCUE() if is_stuck else CallDetail.AWAITS_APPROVAL()
    if task.line_number and task.waiting_for == WaitingFor.APPROVAL:
        return CallDetail.AWAITS_ITS_BATCH()
    if task.pause:
        return CallDetail.AWAITS_RESUME()
    match note.wording if isinstance(note, Message) else None:
        case WaitingNote.NEXT_CALL if values.get("cleared") or (step and (approval or step.tries)):
            return CallDetail.AWAITS_RELEASE()
        case WaitingNote.NEXT_CALL:
            return CallDetail.AWAITS_RELEASE_AND_POLICY()
        case WaitingNote.BREAKER_OPEN:
            is_team = values["scope"] == "team"
            wording = CallDetail.AWAITS_ITS_TEAM if is_team else CallDetail.AWAITS_BREAKER
            return wording(name=values["name"], error=values["reason"])
        case WaitingNote.LIMIT_USED_UP:
            return CallDetail.AWAITS_LIMIT(name=values["name"])
        case WaitingNote.RETRY:
            return CallDetail.AWAITS_RETRY(error=values["error"])
        case WaitingNote.CAN_BE_RECALLED:
            return CallDetail.AWAITS_END_OF_UNDO_WINDOW()
        case WaitingNote.SAME_CALL_UNDER_WAY:
            return CallDetail.AWAITS_OTHER_TASK()
        case WaitingNote.GO_AHEAD_OFFERED:
            return CallDetail.AWAITS_ITS_AGENT()
        case WaitingNote.HOST_TO_CLAIM | WaitingNote.HOST_TO_REPORT:
            return CallDetail.AWAITS_HOST(host=values["host"])
    needs_code = task.waiting_for == WaitingFor.CODE
    return CallDetail.AWAITS_DEVELOPER() if needs_code else CallDetail.AWAITS_WORKER()


def _why_it_failed(step: Step) -> str:
    if step.error_kind == ErrorKind.REJECTED:
        # This kind is that of a recall too, and the rest of the error says who did which.
        error = step.error
        how = error.values["why"] if isinstance(error, Message) else error.partition(": ")[2]
        return CallDetail.WAS_TURNED_DOWN(how=how)
    return joined([step.note, CallDetail.FAILED_WITH_ERROR(failure=step.error)])


def _why_it_stays(record: CallRecord) -> str:
    """Return why a rollback would leave the call in effect, or "" if it would undo it."""
    last = record.last
    if last.effect == "read":
        return ""
    if record.choice == Choice.SUPPLY:
        return CallDetail.DONE_BY_HAND()
    if undo_rules.is_committed(last, record.task):
        return ReportLine.KEPT_BY_COMMIT()
    if record.relied_on_by:
        return ReportLine.KEPT_FOR_ANOTHER_TASK(task=str(record.relied_on_by)[:8])
    if tool := registry.tools.get(last.tool):
        return undo_rules.why_supplied_stays(last) or undo_rules.why_not_undoable(last, tool) or ""
    # Only an app's tool can have a compensation. If this process lacks the app, it cannot tell.
    return ReportLine.NO_COMPENSATION(tool=last.tool) if record.task.tool else ""


def _may_be_doubled(record: CallRecord) -> bool:
    """Whether a try that was ruled out has succeeded after all, as well as a later one."""
    is_that_success = StepNote.LATE_SUCCESS.made(record.last.note)
    was_ruled_out = any(attempt.ruled_out for attempt in record.late_successes)
    return was_ruled_out and not is_that_success and sum(s.tries for s in record.steps) > 1


def _stands_in_for(record: CallRecord) -> str:
    failed = record.steps[-2]
    return with_plain_english(CallDetail.STANDS_IN_FOR(summary=failed.summary, error=failed.error))


def _summary_and_amount(record: CallRecord) -> tuple[str, Money | None]:
    """Return what the call does, with an edit that its task's worker has yet to copy."""
    amount = _money(record.last.amount)
    if record.edited is None:
        return record.last.summary, amount
    figure, _, currency = (record.edited.step_subject.amount or "").replace(",", "").partition(" ")
    # The request has the amount even if it is redacted.
    return record.edited.summary, Money(figure, currency) if amount and figure else None


def _money(amount: Json) -> Money | None:
    # A redacted amount is stored as text.
    return Money(amount["amount"], amount["currency"]) if isinstance(amount, dict) else None


def _from_reports(task_ids: list[UUID]) -> dict[UUID, list[CallDescription]]:
    """Describe the calls of those tasks that have been pruned."""
    if not task_ids:
        return {}
    pruned = Task.objects.filter(pk__in=task_ids).exclude(pruned_at=None)
    described = {}
    for id, report in pruned.values_list("pk", "report"):
        calls = [
            _from_entry(id, part, entry)
            for part in ("done", "undone", "not_done")
            for entry in (report[part] if report else [])
            if entry["task"] == str(id) and _is_effect(entry["tool"])
        ]
        described[id] = sorted(calls, key=lambda call: call.step)
    # A success may have been reported after the report was written.
    late = Event.objects.filter(task__in=described, action="step.contradicted")
    for event in late:
        if event.task:
            described[event.task] = _with_late_success(described[event.task], event.body["step"])
    return described


def _with_late_success(calls: list[CallDescription], position: int) -> list[CallDescription]:
    """Mark the call that has the step at this position as done, if it was taken for failed."""
    call = next((call for call in calls if call.step >= position), None)
    if call is None or call.state != CallState.NOT_DONE:
        return calls
    done = replace(call, state=CallState.PERMANENT, detail=CallDetail.HAPPENED_AFTER_ALL())
    return [done if each is call else each for each in calls]


def _is_effect(name: str | None) -> bool:
    tool = registry.tools.get(name or "")
    return tool.effect != "read" if tool else bool(name and not name.startswith("run."))


def _from_entry(task_id: UUID, part: str, entry: ReportEntry) -> CallDescription:
    note = entry.get("note") or ""
    # Without its steps, nothing of a task can be undone any more.
    state = {"done": CallState.PERMANENT, "undone": CallState.UNDONE}.get(part, CallState.NOT_DONE)
    if StepNote.NOT_MADE_AGAIN.made(note):
        state = CallState.NOT_REPEATED
    elif ReportLine.UNDOING_FAILED.made(note):
        state = CallState.UNDO_FAILED
    detail = with_plain_english(note or CallDetail.FAILED_AS_REPORTED(error=entry.get("why", "")))
    summary = plain_summary(entry["summary"])
    return CallDescription(task_id, entry["step"] or 0, entry["tool"] or "", summary, state, detail)
