"""Reads all that is stored about some calls, in a number of queries that does not grow with them.

1. A step that undoes an effect stands for that effect, and so is replaced by it.
2. Each step is completed to its whole call, with its fallbacks and escalations.
3. The calls' tasks, telling attempts and undoings are read, each for all calls at once.
4. So are the decisions that no worker has acted on yet, as none does while a task is paused.

`call_descriptions` then says what each record means.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import Any
from uuid import UUID

from django.db.models import Case, Exists, F, OuterRef, Q, TextField, When
from django.db.models.functions import Cast
from django.db.models.lookups import LessThanOrEqual

from agentops.tasks import family, selectors
from agentops.tasks.models import (
    LARGE_FIELDS,
    Attempt,
    Outcome,
    Repeat,
    Step,
    StepKind,
    StepStatus,
    Task,
    group_by_call,
)
from approvals.kinds import Choice, Kind
from approvals.models import Approval, Decision
from audit.fields import OctetLength
from audit.now import now

# A step's task and position.
StepKey = tuple[UUID, int]

MAX_RESULT_BYTES = 80
LATER_KINDS = [StepKind.FALLBACK, StepKind.LAST_GOOD, StepKind.ESCALATION, StepKind.RETRY]
NEXT_STEP = Step.objects.filter(task=OuterRef("task"), position=OuterRef("position") + 1)
OUTPUT_BYTES = OctetLength("output")
# Arguments and results may be large, so only a short result is read.
STEPS = (
    Step.objects.select_related("approval")
    .defer("input", "output", "reasoning", "approval__subject", "approval__context")
    .annotate(
        is_continued=Exists(NEXT_STEP.filter(kind__in=LATER_KINDS)),
        short_output=Case(
            When(LessThanOrEqual(OUTPUT_BYTES, MAX_RESULT_BYTES), Cast("output", TextField()))
        ),
    )
)


@dataclass
class CallRecord:
    """What is stored about one call, as it was at one moment."""

    task: Task
    steps: list[Step]
    read_at: datetime
    # The attempt that has not ended, those that were given up but still run, and those that
    # reported a success after they were given up.
    running: Attempt | None = None
    abandoned: list[Attempt] = field(default_factory=list)
    late_successes: list[Attempt] = field(default_factory=list)
    # The call that undoes it, if one has begun.
    undoing: "CallRecord | None" = None
    # A task that was given its result, and so keeps it from being undone.
    relied_on_by: UUID | None = None
    # A rerun takes a copy of the last step over, and it is that copy which gets undone.
    copy: Step | None = None
    # A rollback that has begun will come to its task's effects.
    is_rolling_back: bool = False
    # What an operator has chosen for its unfinished last step.
    choice: str = ""
    # Its request, if that has an edit which its step does not have yet.
    edited: Approval | None = None

    @property
    def has_succeeded(self) -> bool:
        """Whether its last step has succeeded, or an operator has said that it did."""
        return self.last.succeeded or self.choice in (Choice.HAPPENED, Choice.SUPPLY)

    @property
    def has_failed(self) -> bool:
        """Whether it has ended without a success, and will not be tried again."""
        is_retry = self.last.kind == StepKind.ESCALATION and self.result == Choice.RETRY
        is_to_be_retried = is_retry and not self.task.is_final
        has_ended = self.last.status == StepStatus.FAILED and not is_to_be_retried
        return has_ended or self.choice in (Choice.ROLL_BACK, Choice.FAIL)

    @property
    def last(self) -> Step:
        return self.steps[-1]

    @property
    def effect(self) -> Step:
        """The step that a compensation would name."""
        return self.copy or self.last

    @property
    def result(self) -> object:
        """The last step's output if it is short, and otherwise None."""
        return json.loads(getattr(self.last, "short_output", None) or "null")


def read(wanted: Q, undone_together: Collection[UUID] = ()) -> dict[StepKey, CallRecord]:
    """Return the record of the call that each of the wanted steps belongs to, or undoes.

    The tasks in `undone_together` do not count as relying on each other's effects.
    """
    found = list(STEPS.filter(wanted))
    undone = _steps_with("pk", [step.undoes_id for step in found if step.undoes_id])
    calls = _whole_calls([*(step for step in found if not step.undoes_id), *undone])
    copies = _copies_in_reruns([call[-1] for call in calls if call[-1].had_effect])
    effects = [copies.get(call[-1].pk, call[-1]) for call in calls if call[-1].had_effect]
    undoings = _calls_among(_steps_with("undoes", effects))

    records = _with_tasks_and_attempts([*calls, *undoings])
    _add_decisions([record for record in records if not record.last.is_finished])
    rolling_back = family.being_rolled_back(
        {r.task.pk for r in records if r.task.undoes or r.task.parent_id}
        | {copy.task_id for copy in copies.values()}
    )
    by_step = {step.pk: record for record in records for step in record.steps}
    undoing_of = {record.last.undoes_id: record for record in records if record.last.undoes_id}
    relying = _relying_tasks(effects, undone_together)
    for record in records[: len(calls)]:
        record.copy = copies.get(record.last.pk)
        record.is_rolling_back = record.effect.task_id in rolling_back
        record.undoing = undoing_of.get(record.effect.pk)
        record.relied_on_by = relying.get((record.effect.task_id, record.steps[0].position))
    return {
        (step.task_id, step.position): by_step[step.undoes_id or step.pk]
        for step in found
        # Its effect may have been pruned since the first query.
        if (step.undoes_id or step.pk) in by_step
    }


def _steps_with(name: str, values: Collection[object], **filters: object) -> list[Step]:
    """Return the steps whose field has one of the values, and that pass the other filters."""
    # Most of these lists are empty. Django would send no query, but takes as long to build it.
    return list(STEPS.filter(**{f"{name}__in": values}, **filters)) if values else []


def _whole_calls(steps: list[Step]) -> list[list[Step]]:
    """Return the call of each step, once. Few calls have more than one step."""
    parts = [s for s in steps if getattr(s, "is_continued", False) or not s.begins_a_call]
    if not parts:
        return _calls_among({step.pk: step for step in steps}.values())
    is_part = Q(is_continued=True) | Q(kind__in=LATER_KINDS)
    other_parts = STEPS.filter(is_part, task__in={step.task_id for step in parts}, undoes=None)
    wanted = {step.pk for step in steps}
    calls = _calls_among({step.pk: step for step in [*steps, *other_parts]}.values())
    return [call for call in calls if any(step.pk in wanted for step in call)]


def _calls_among(steps: Iterable[Step]) -> list[list[Step]]:
    in_order = sorted(steps, key=lambda step: (step.task_id, step.position))
    by_task = groupby(in_order, key=lambda step: step.task_id)
    return [call for _, of_task in by_task for call in group_by_call(of_task)]


def _copies_in_reruns(effects: list[Step]) -> dict[int, Step]:
    """Return the latest copy of each effect whose task has been run again, by the effect's id."""
    latest_run = {step.task_id: step.task_id for step in effects}
    reruns = Task.objects.values_list("rerun_of", "pk")
    while effects and (later := dict(reruns.filter(rerun_of__in=latest_run.values()))):
        latest_run = {first: later.get(run, run) for first, run in latest_run.items()}
    handed_on = [step for step in effects if latest_run[step.task_id] != step.task_id]
    copies = _steps_with(
        "task",
        {latest_run[step.task_id] for step in handed_on},
        position__in={step.position for step in handed_on},
    )
    by_key = {(copy.task_id, copy.position, copy.idempotency_key): copy for copy in copies}
    keys = {s.pk: (latest_run[s.task_id], s.position, s.idempotency_key) for s in handed_on}
    return {pk: by_key[key] for pk, key in keys.items() if key in by_key}


def _with_tasks_and_attempts(calls: list[list[Step]]) -> list[CallRecord]:
    if not calls:
        return []
    tasks = Task.objects.defer(*LARGE_FIELDS, "metadata", "known_secrets")
    by_id = tasks.in_bulk({call[0].task_id for call in calls})
    attempts_of = defaultdict(list)
    for attempt in _telling_attempts([step for call in calls for step in call if step.tries]):
        attempts_of[attempt.step_id].append(attempt)

    read_at, records = now(), []
    for call in calls:
        record = CallRecord(by_id[call[0].task_id], call, read_at)
        for attempt in (each for step in call for each in attempts_of[step.pk]):
            if attempt.late_outcome == Outcome.SUCCEEDED:
                record.late_successes.append(attempt)
            elif attempt.outcome == Outcome.RUNNING:
                record.running = attempt
            elif attempt.is_still_running:
                record.abandoned.append(attempt)
        records.append(record)
    return records


def _telling_attempts(steps: list[Step]) -> Iterable[Any]:
    """Return the attempts that say more than their steps do, each with `is_still_running`."""
    if not steps:
        return []
    still_running = selectors.abandoned_but_running().filter(pk=OuterRef("pk"))
    return (
        Attempt.objects.filter(step__in=steps)
        .annotate(is_still_running=Exists(still_running))
        .filter(Q(outcome=Outcome.RUNNING) | Q(abandoned=True) | Q(late_outcome=Outcome.SUCCEEDED))
        .defer("late_output")
    )


def _add_decisions(unfinished: list[CallRecord]) -> None:
    by_request = {
        record.last.approval_id: record for record in unfinished if record.last.approval_id
    }
    if not by_request:
        return
    decisions = Decision.objects.filter(approval__in=by_request)
    edited = set()
    for request, kind, choice in decisions.values_list("approval", "approval__kind", "choice"):
        if choice == Choice.EDIT:
            edited.add(request)
        elif kind in (Kind.OUTCOME, Kind.ESCALATION):
            by_request[request].choice = choice
    for approval in Approval.objects.filter(pk__in=edited).only("summary", "subject"):
        if approval.step_subject.edits != by_request[approval.pk].last.edits:
            by_request[approval.pk].edited = approval


def _relying_tasks(effects: list[Step], undone_together: Collection[UUID]) -> dict[StepKey, UUID]:
    """Return another task that was given an effect's result, by the first step of its call."""
    if not effects:
        return {}
    repeats = (
        Repeat.objects.filter(reservation__task__in={step.task_id for step in effects})
        .exclude(task=F("reservation__task"))
        .exclude(task__in=undone_together, position__gte=F("task__committed_at"))
    )
    rows = repeats.values_list("reservation__task", "reservation__position", "task")
    return {(task, position): other for task, position, other in rows}
