"""Says beforehand what a cancel or a release would really do, call by call."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from django.db import transaction
from django.db.models import Case, Count, Q, When

from agentops.sdk import registry
from agentops.sdk.values import digest
from agentops.tasks import batch_progress, call_descriptions, call_records, family, selectors
from agentops.tasks.batch_progress import Progress, Tally
from agentops.tasks.call_records import CallRecord, StepKey
from agentops.tasks.call_states import (
    IN_EFFECT,
    MAY_HAVE_HAPPENED,
    CallDescription,
    CallDetail,
    CallState,
)
from agentops.tasks.models import (
    FINAL,
    LARGE_FIELDS,
    Attempt,
    Batch,
    Ending,
    LineStatus,
    Outcome,
    State,
    Step,
    StepStatus,
    Task,
    WaitingFor,
)
from agentops.tasks.plain_words import with_plain_english
from agentops.tasks.wording import ReportLine
from approvals.kinds import Kind
from approvals.models import Status
from audit import query_planner
from audit.messages import Wording
from audit.now import Now
from audit.visibility import Visibility

MAX_OPEN_CALLS = 2000
OPEN_STATES = [state for state in State if state not in FINAL]
UNDOING_ENDINGS = [Ending.ROLL_BACK, Ending.CANCEL_AND_UNDO]
HELD_BY_A_GUARD = [WaitingFor.KILL_SWITCH, WaitingFor.BREAKER, WaitingFor.LIMIT]
# A call with one of these stays where it is after a release too.
KEPT_BACK = (
    CallDetail.AWAITS_BREAKER,
    CallDetail.AWAITS_ITS_TEAM,
    CallDetail.AWAITS_LIMIT,
    CallDetail.AWAITS_ITS_BATCH,
    CallDetail.AWAITS_RESUME,
    CallDetail.AWAITS_RESCUE,
    CallDetail.AWAITS_DEVELOPER,
    CallDetail.WILL_NOT_BE_SENT,
)


class Forecast(Wording):
    """What a cancel with undo would do to a call, where that is not certain."""

    UNDONE_IF_IT_HAPPENED = "If it has happened, a cancel with undo will undo it."
    STAYS_IF_IT_HAPPENED = "If it has happened, it will stay. {note}"
    TOOL_NOT_LOADED = "This server lacks its tool, and so cannot tell whether it can be undone."


@dataclass
class CancelPreview:
    """What a cancel with undo would do to the calls of some tasks and of their descendants."""

    undone: list[CallDescription] = field(default_factory=list)
    staying: list[CallDescription] = field(default_factory=list)
    uncertain: list[CallDescription] = field(default_factory=list)
    never_sent: list[CallDescription] = field(default_factory=list)
    # Where the lines of their batches stand. Those that have not begun are in none of the lists.
    batches: list[Progress] = field(default_factory=list)
    # False if there were too many calls to look at them all.
    is_complete: bool = True

    @property
    def version(self) -> str:
        """A text that changes whenever the preview does."""
        parts = (self.undone, self.staying, self.uncertain, self.never_sent, self.batches)
        return digest([list(map(str, calls)) for calls in parts])[:16]


@dataclass(frozen=True)
class OpenCalls:
    """The calls that are not over. After a halt, this is its picture."""

    may_have_happened: list[CallDescription]
    # These may have happened too, and their tools are idempotent.
    to_be_repeated: list[CallDescription]
    being_undone: list[CallDescription]
    # Nobody has to decide these any more, so a release lets them go.
    to_be_sent: list[CallDescription]
    # The policy has yet to judge these, so it may send them or ask for a review.
    to_be_judged: list[CallDescription]
    kept_back: list[CallDescription]
    is_complete: bool


@dataclass(frozen=True)
class ReleasePreview:
    """What releasing the kill switch would start."""

    calls: OpenCalls
    held_by_workflow: list[tuple[str, int]]
    # The tasks that are due but that no worker has looked at, whose next calls are not known.
    queued: int
    # The approved lines that batches have yet to start, which follow those among the calls.
    next_lines: list[tuple[Batch, Tally]]

    @property
    def held_count(self) -> int:
        return sum(count for _, count in self.held_by_workflow)


def preview_cancel(tasks: Sequence[Task]) -> CancelPreview:
    """Return what cancelling these tasks with undo would do."""
    descendants = family.descendants(*tasks, limit=call_descriptions.MAX_FAMILY_MEMBERS)
    undone_ids = {id for task in tasks for id in family.undone_by_cancel(task, descendants)}
    found = call_descriptions.of_families(tasks, descendants, undone_ids)
    preview = CancelPreview(is_complete=found.is_complete)
    preview.batches = batch_progress.of_tasks([*tasks, *descendants])
    for call in found.calls:
        _add_to_preview(preview, call, is_rolled_back=call.task in undone_ids)
    return preview


def preview_release(teams: Visibility) -> ReleasePreview:
    """Return what a release would start of these teams' work, and what it can no longer stop."""
    tasks = Task.objects.filter(teams.condition())
    held = tasks.filter(waiting_for=WaitingFor.KILL_SWITCH)
    due = tasks.filter(wake_at__lte=Now()).exclude(waiting_for=WaitingFor.KILL_SWITCH)
    by_workflow = held.values_list("workflow").annotate(tasks=Count("pk")).order_by("-tasks")
    batches = Batch.objects.filter(teams.condition("task__team"), finished_at=None)
    approved = (
        (batch, batch_progress.tally(batch.lines.filter(status=LineStatus.APPROVED, task=None)))
        for batch in batches.filter(task__ending="").order_by("created_at")
    )
    next_lines = [(batch, tally) for batch, tally in approved if tally.count]
    return ReleasePreview(open_calls(teams), list(by_workflow), due.count(), next_lines)


def calls_that_may_have_happened(teams: Visibility) -> list[CallDescription]:
    """Describe the calls that are in flight or in doubt. This reads less than `open_calls`."""
    running = Attempt.objects.filter(outcome=Outcome.RUNNING).exclude(step__effect="read")
    in_doubt = Step.objects.filter(in_doubt=True, task__finished_at=None).values_list(
        "pk", flat=True
    )
    ids = [*in_doubt[:MAX_OPEN_CALLS], *running.values_list("step", flat=True)[:MAX_OPEN_CALLS]]
    records = _read_steps([*ids, *_abandoned_step_ids()], teams)
    return [call for call in _describe_once_each(records) if call.state in MAY_HAVE_HAPPENED]


def open_calls(teams: Visibility) -> OpenCalls:
    """Describe these teams' open calls, except those that only wait for an approval."""
    awaits_approval = Q(approval__status=Status.PENDING, approval__kind=Kind.CALL, in_doubt=False)
    unfinished = Step.objects.filter(task__state__in=OPEN_STATES, finished_at=None)
    unfinished = unfinished.filter(teams.condition("task__team"))
    unfinished = unfinished.exclude(effect="read").exclude(awaits_approval)
    # If there are too many, those that have been sent matter most.
    sent_first = unfinished.order_by(Case(When(tries=0, then=1), default=0), "pk")
    # The planner would read every step, and not only those of the open tasks.
    with transaction.atomic(), query_planner.avoid("seqscan", "hashjoin", "mergejoin"):
        step_ids = list(sent_first.values_list("pk", flat=True)[: MAX_OPEN_CALLS + 1])
    held = Task.objects.filter(teams.condition(), waiting_for__in=HELD_BY_A_GUARD)
    held = held.defer(*LARGE_FIELDS, "metadata")
    held_tasks = list(held.order_by("created_at")[: MAX_OPEN_CALLS + 1])
    to_undo = _effects_of_rollbacks(teams)
    is_complete = max(len(step_ids), len(held_tasks), len(to_undo)) <= MAX_OPEN_CALLS

    records = _read_steps([*step_ids, *to_undo, *_abandoned_step_ids()], teams)
    calls = _describe_once_each(records)
    for task in held_tasks:
        calls += call_descriptions.held_without_a_step(task, records)

    not_sent = [call for call in calls if call.state == CallState.NOT_SENT]
    going_on = [call for call in not_sent if not _is_kept_back(call)]
    is_unjudged = CallDetail.AWAITS_RELEASE_AND_POLICY.made
    sent = [call for call in calls if call.state in MAY_HAVE_HAPPENED]
    is_repeated = CallDetail.WILL_BE_REPEATED.made
    return OpenCalls(
        may_have_happened=[call for call in sent if not is_repeated(call.detail)],
        to_be_repeated=[call for call in sent if is_repeated(call.detail)],
        being_undone=[call for call in calls if _is_still_to_be_undone(call)],
        to_be_sent=[call for call in going_on if not is_unjudged(call.detail)],
        to_be_judged=[call for call in going_on if is_unjudged(call.detail)],
        kept_back=[call for call in not_sent if _is_kept_back(call)],
        is_complete=is_complete,
    )


def _read_steps(ids: list[int], teams: Visibility) -> dict[StepKey, CallRecord]:
    return call_records.read(Q(pk__in=ids) & teams.condition("task__team"))


def _abandoned_step_ids() -> list[int]:
    return list(selectors.abandoned_but_running().values_list("step", flat=True))


def _describe_once_each(records: dict[StepKey, CallRecord]) -> list[CallDescription]:
    """Describe the calls, oldest first. Several steps may have led to the same one."""
    by_id = {record.last.pk: record for record in records.values()}
    return [call_descriptions.describe(by_id[id]) for id in sorted(by_id)]


def _add_to_preview(preview: CancelPreview, call: CallDescription, *, is_rolled_back: bool) -> None:
    why_it_stays = call.why_it_stays
    if not (why_it_stays or is_rolled_back):
        why_it_stays = with_plain_english(ReportLine.KEPT_WITH_ITS_TASK())
    if call.state == CallState.NOT_SENT:
        preview.never_sent.append(replace(call, detail=""))
    elif call.state in MAY_HAVE_HAPPENED:
        forecast = Forecast.STAYS_IF_IT_HAPPENED if why_it_stays else Forecast.UNDONE_IF_IT_HAPPENED
        preview.uncertain.append(replace(call, detail=forecast(note=why_it_stays)))
    elif call.state == CallState.DONE and why_it_stays:
        preview.staying.append(replace(call, detail=why_it_stays))
    elif call.state == CallState.DONE and call.tool not in registry.tools:
        preview.uncertain.append(replace(call, detail=Forecast.TOOL_NOT_LOADED()))
    elif call.state in (CallState.DONE, CallState.BEING_UNDONE):
        preview.undone.append(call)
    elif call.state in IN_EFFECT:
        preview.staying.append(call)


def _is_still_to_be_undone(call: CallDescription) -> bool:
    return call.state == CallState.BEING_UNDONE or CallDetail.UNDO_AWAITS_RESCUE.made(call.detail)


def _is_kept_back(call: CallDescription) -> bool:
    return any(detail.made(call.detail) for detail in KEPT_BACK)


def _effects_of_rollbacks(teams: Visibility) -> list[int]:
    """Return the ids of the effects in the families of the tasks that are rolling back."""
    undoing = Task.objects.filter(state__in=OPEN_STATES, ending__in=UNDOING_ENDINGS).only("pk")
    tasks = list(undoing.filter(teams.condition())[:MAX_OPEN_CALLS])
    effects = Step.objects.filter(task__in=[*tasks, *family.descendants(*tasks)], undoes=None)
    effects = effects.filter(status=StepStatus.SUCCEEDED).exclude(effect="read")
    return list(effects.values_list("pk", flat=True)[: MAX_OPEN_CALLS + 1])
