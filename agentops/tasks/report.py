"""Writes a final task's report: what it did, what it did not and why, and what to do next.

The report is stored on the task, so it is still there after the steps have been pruned.
"""

import json
from collections.abc import Iterator, Mapping

from agentops.sdk.values import UNTYPED, Json
from agentops.tasks import family, model_usage
from agentops.tasks.models import (
    Attempt,
    Ending,
    Outcome,
    Repeat,
    State,
    Step,
    StepKind,
    StepStatus,
    Task,
    group_by_call,
)
from agentops.tasks.models.report import Report, ReportEntry
from agentops.tasks.rerun_rules import why_steps_forbid_rerun
from agentops.tasks.wording import ReportLine
from audit.actors import SERVER
from audit.models import Event

MAX_RESULTS = 20
MAX_RESULT_CHARS = 2000


def write(task: Task, steps: list[Step], kept: Mapping[int, str] | None = None) -> None:
    """Give the task its report. The caller saves the task.

    `kept` says, by the id of an effect's step, why a rollback has left that effect.
    """
    # A continuation may have taken over children.
    has_children = task.continues_id or any(step.starts_children for step in steps)
    descendants = family.descendants(task) if has_children else []
    family_steps = family.effect_steps([task, *descendants]) if descendants else steps
    effects = [step for step in family_steps if step.had_effect or _relies_on_earlier_effect(step)]
    undone = {step.undoes_id for step in family_steps if step.undoes_id and step.succeeded}
    if task.parent_id and kept is not None:
        undone |= _undone_by_ancestors(task, effects)
    last_steps = [call[-1] for call in group_by_call(steps) if not call[-1].undoes_id]
    is_full_success = task.state == State.COMPLETED and not task.degraded

    report: Report = {
        "done": [
            {**_entry(step), "note": (kept or {}).get(step.pk) or step.note or None}
            for step in effects
            if step.pk not in undone
        ],
        "undone": [_entry(step) for step in effects if step.pk in undone],
        "not_done": [
            {**_entry(step), "why": step.error}
            for step in last_steps
            if step.status not in (StepStatus.SUCCEEDED, StepStatus.UNKNOWN)
        ],
        "degraded": task.degraded,
        "usage": UNTYPED.encode(model_usage.total_for_steps(steps)),
        "results": []
        if is_full_success
        else _partial_results([s for s in last_steps if s.pk not in undone]),
        "next": [],
    }
    if task.state != State.COMPLETED:
        rest = ReportEntry(task=str(task.pk), step=None, tool=None, summary=ReportLine.THE_REST())
        report["not_done"].append({**rest, "why": task.error})
    report["next"] = list(_next_actions(task, report, steps, descendants))
    if task.ending == Ending.CANCEL and (later := Task.objects.filter(rerun_of=task).first()):
        report["done"], report["next"] = [], [ReportLine.SEE_RERUN(task=later)]
    task.report = report


def degraded_notes(call_steps: list[Step]) -> list[str]:
    """Return how a call that succeeded falls short of a result from its own tool, if it does."""
    first, last = call_steps[0], call_steps[-1]
    if not last.succeeded or last.undoes_id:
        return []
    if last.kind == StepKind.FALLBACK:
        return [
            ReportLine.FALLBACK_STOOD_IN(fallback=last.tool, tool=first.tool, error=first.error)
        ]
    if last.kind in (StepKind.LAST_GOOD, StepKind.ESCALATION):
        return [ReportLine.TOOL_FAILED(tool=first.tool, error=first.error, note=last.note)]
    return []


def _relies_on_earlier_effect(step: Step) -> bool:
    repeats = Repeat.objects.filter(task=step.task_id, position=step.position)
    return step.is_repeat and repeats.exists()


def _undone_by_ancestors(task: Task, effects: list[Step]) -> set[int]:
    undos = Step.objects.filter(task__in=family.ancestor_ids(task.pk), status=StepStatus.SUCCEEDED)
    return set(undos.filter(undoes__in=effects).values_list("undoes", flat=True))


def _entry(step: Step) -> ReportEntry:
    return ReportEntry(
        task=str(step.task_id), step=step.position, tool=step.tool, summary=step.summary
    )


def _partial_results(last_steps: list[Step]) -> list[ReportEntry]:
    tool_steps = [
        step for step in last_steps if step.kind != StepKind.RUN and not step.asks_a_model
    ]
    with_result = [step for step in tool_steps if step.has_result]
    return [
        {**_entry(step), "output": _shortened(step.output)} for step in with_result[-MAX_RESULTS:]
    ]


def _shortened(value: Json) -> Json:
    text = json.dumps(value, ensure_ascii=False)
    return value if len(text) <= MAX_RESULT_CHARS else text[:MAX_RESULT_CHARS] + "…"


def _next_actions(
    task: Task, report: Report, steps: list[Step], descendants: list[Task]
) -> Iterator[str]:
    if task.is_dry_run:
        return
    for child in descendants:
        if not child.is_final:
            yield ReportLine.FOLLOW_CHILD(child=child)
    if task.continued_as_id:
        yield ReportLine.SEE_CONTINUATION(task=task.continued_as)
    if task.state == State.COMPLETED:
        if task.degraded:
            yield ReportLine.CHECK_DEGRADED()
        return
    is_intact = task.state == State.FAILED and not report["undone"]
    if any(step.status == StepStatus.UNKNOWN for step in steps):
        yield ReportLine.SEE_ITS_MACHINE()
    elif _has_been_restored(task):
        yield ReportLine.FROM_A_BACKUP()
    elif task.parent_id:
        yield ReportLine.SEE_PARENT()
    elif is_intact and not task.tool and not why_steps_forbid_rerun(task, steps):
        yield ReportLine.CAN_BE_RERUN()
    elif not report["done"]:
        late = Attempt.objects.filter(ruled_out=True, late_outcome=Outcome.SUCCEEDED)
        is_in_doubt = late.filter(step__task__in=[task, *descendants]).exists()
        if is_in_doubt:
            yield ReportLine.CHECK_LATE_SUCCESS()
        elif not task.continues_id:
            yield ReportLine.SAFE_TO_SUBMIT_AGAIN()
    if report["done"]:
        yield ReportLine.EFFECTS_REMAIN()
    if task.continues_id:
        yield ReportLine.EARLIER_TASKS_REMAIN()


def _has_been_restored(task: Task) -> bool:
    # Filtering by the actor lets this use the index event_by_actor.
    restores = Event.objects.filter(actor=SERVER.name, action="backup.restored")
    return restores.filter(at__gt=task.created_at).exists()
