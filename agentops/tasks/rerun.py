"""Runs a task again, as a new task that starts with the old one's checkpoints.

A failed task goes on from the call that failed. One that waits for code goes on from the first
call that the code now makes differently.

1. The task's family is locked, and `why_not_rerun` checks that nothing could be done twice.
2. The new task takes over the old one's reservations, children and events.
3. The children that a failure stopped are run again in the same way.
4. The earlier steps are copied, so the new task replays them.
5. A task that was waiting for code is cancelled, and undoes nothing.
"""

from collections import Counter
from dataclasses import dataclass, field
from uuid import UUID

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import QuerySet

from agentops.accounts.callers import Caller, Permission, clean_reason, describe_action
from agentops.exceptions import Conflict, explain
from agentops.tasks import (
    audit_events,
    code_versions,
    conversations,
    endings,
    family,
    ownership,
    selectors,
)
from agentops.tasks.models import (
    LARGE_FIELDS,
    Ending,
    Line,
    State,
    Step,
    StepStatus,
    Task,
    WaitingFor,
    group_by_call,
    lock_task,
)
from agentops.tasks.submit import related_task, save_and_queue, submitter_for
from agentops.tasks.wording import ReportLine, StepNote
from approvals.kinds import Choice
from approvals.models import Decision


@dataclass
class Reruns:
    """What has come of running many tasks again."""

    started: list[Task] = field(default_factory=list)
    # The reason for each task that was left as it was.
    refused: dict[Task, str] = field(default_factory=dict)
    # How many were not tried, because the limit was reached.
    remaining: int = 0


@transaction.atomic
def rerun(caller: Caller, task_id: UUID, reason: str = "") -> Task:
    """Run a task again, and return the new task. Raises Conflict if that is not safe."""
    caller.require(Permission.OPERATE)
    reason = clean_reason(reason, required=False)
    family.lock_ancestors(task_id)
    task = lock_task(task_id)
    ownership.require_in_team(caller, task)
    # The task may be from before its workflow had a team.
    for workflow in task.workflows:
        ownership.require_may_start(caller, workflow)
    family.descendants(task, locked=True)
    if obstacle := why_not_rerun(task):
        raise Conflict(obstacle)
    new = _create_rerun(caller, task, reason)
    if not task.is_final:
        # Its children have moved to the new task, so this stops none of them.
        error = describe_action(f"Run again as {new.pk}", caller, reason)
        endings.request_ending(task, Ending.CANCEL, error)
    return new


def waiting_for_code(caller: Caller, workflow: str = "") -> QuerySet[Task]:
    """Return the tasks that wait for code and are not ending, with the oldest first."""
    tasks = selectors.listed_tasks(caller).filter(waiting_for=WaitingFor.CODE, ending="")
    tasks = tasks.filter(workflow=workflow) if workflow else tasks
    return tasks.defer(*LARGE_FIELDS).order_by("created_at")


def rerun_waiting_for_code(
    caller: Caller, workflow: str = "", reason: str = "", limit: int | None = None
) -> Reruns:
    """Run the tasks that wait for code again, each in its own transaction, up to a limit."""
    caller.require(Permission.OPERATE)
    reason = clean_reason(reason, required=False)
    if workflow:
        selectors.require_known_workflow(caller, workflow)
    reruns = Reruns()
    for task in list(waiting_for_code(caller, workflow)):
        if len(reruns.started) == limit:
            reruns.remaining += 1
            continue
        try:
            reruns.started.append(rerun(caller, task.pk, reason))
        except (Conflict, PermissionDenied) as error:
            reruns.refused[task] = explain(error)
    return reruns


def why_not_rerun(task: Task) -> str | None:
    """Return the reason why the task cannot run again, or None if it can."""
    if later := Task.objects.filter(rerun_of=task).first():
        return f"It has been run again already, as {later}."
    if task.state != State.FAILED and task.waiting_for != WaitingFor.CODE:
        state = task.get_state_display().lower()
        return f"Only a failed task, or one that waits for code, runs again; this one is {state}."
    if task.tool:
        return "It is an outside agent's call, so that agent has to propose it again."
    if task.line_number:
        return "It is a line of a batch. Send it again in a new batch, or as a call of its own."
    if task.state != State.FAILED:
        return _why_not_while_waiting(task)
    if conversations.has_later_turns(task):
        return "Its conversation has gone on, and may have done the same. Send a new message."
    if task.pruned_at:
        return "Its checkpoints have been pruned, so nothing could tell what not to repeat."
    ancestors = Task.objects.filter(pk__in=family.ancestor_ids(task.pk))
    if unfinished := ancestors.exclude(state=State.COMPLETED).first():
        return f"It is part of {unfinished}, which has not completed. Run that one again instead."
    effects = family.effect_steps([task, *family.descendants(task)])
    if any(step.undoes_id and step.succeeded for step in effects):
        return "Some of it has been undone, and later steps would count on that. Submit it anew."
    return why_steps_forbid_rerun(
        task, list(task.steps.order_by("position").defer("input", "output"))
    )


def _why_not_while_waiting(task: Task) -> str | None:
    if task.ending:
        return "It is being cancelled or rolled back."
    if task.pause:
        return "It is paused. Resume it first."
    workers = code_versions.of_live_workers()
    if task.code_version != code_versions.agreed_version(workers, task.workflow):
        return "The workers have yet to agree that it differs. Finish the deploy first."
    return why_not_on_new_code(task, task.differs_at)


def why_not_on_new_code(task: Task, differs_at: int | None) -> str | None:
    """Return why a rerun from the step that differs would be unsafe or useless, or else None."""
    if differs_at is None:
        return "No step of it differs, so a new task would stop at the same place. Mend the code."
    steps = list(task.steps.order_by("position").defer("input", "output"))
    kept = _steps_before(steps, differs_at)
    has_effects = any(step.had_effect or step.starts_children for step in kept)
    for step in steps[len(kept) :]:
        is_under_way = step.status in (StepStatus.RUNNING, StepStatus.UNKNOWN)
        if step.had_effect or _was_done_by_hand(step):
            return f"Its {step} has been done, and the new code might repeat it."
        if step.tool == "run.commit" and has_effects:
            return f"Its {step} has made its effects final, and the new code might undo them."
        if step.may_have_happened() or (is_under_way and step.effect != "read"):
            return f"Its {step} may have been done, and the new code might repeat it."
        lines = Line.objects.filter(batch__task=task, batch__position=step.position)
        if (step.spawns and step.succeeded) or (step.is_batch and lines.exclude(task=None)[:1]):
            return f"Its {step} has started other tasks, and the new code might repeat them."
    return None


def _was_done_by_hand(step: Step) -> bool:
    """Whether an operator has supplied the result of an effect. Its step may not have that yet."""
    supplied = Decision.objects.filter(approval=step.approval_id, choice=Choice.SUPPLY)
    return step.effect != "read" and step.approval_id is not None and supplied.exists()


def why_steps_forbid_rerun(task: Task, steps: list[Step]) -> str | None:
    """Return the reason why these steps of the task rule out a rerun, or None if they do not."""
    last_carried = len(_steps_to_carry_over(task, steps))
    for step in steps:
        if step.had_effect and step.error:
            return f"The result of {step} was lost, so the workflow cannot get past it."
        if step.position > last_carried and not step.succeeded and step.may_have_happened():
            return f"Its {step} has since reported that it succeeded, and would be repeated."
        if step.position > last_carried and (step.had_effect or step.starts_children):
            return f"After the failure came {step}, which a second run might repeat."
    return None


def original_task_id(task: Task) -> UUID:
    """Return the id of the task that a line of reruns began with."""
    return [task.pk, *family.earlier_runs(task)][-1]


def _steps_to_carry_over(task: Task, steps: list[Step]) -> list[Step]:
    """Return the steps before the call that failed, or before the one that differs."""
    if task.waiting_for == WaitingFor.CODE and task.differs_at:
        return _steps_before(steps, task.differs_at)
    calls = [call for call in group_by_call(steps) if not call[0].undoes_id]
    if task.failed_at:
        calls = [call for call in calls if call[0].position < task.failed_at]
    elif calls and not calls[-1][-1].succeeded:
        calls.pop()
    return [step for call in calls for step in call]


def _steps_before(steps: list[Step], position: int) -> list[Step]:
    """Return the steps of the calls that ended before this position."""
    return [step for call in group_by_call(steps) if call[-1].position < position for step in call]


def _create_rerun(caller: Caller, task: Task, reason: str) -> Task:
    all_steps = list(task.steps.order_by("position"))
    steps = _steps_to_carry_over(task, all_steps)
    asker = submitter_for(caller)
    new = related_task(
        task,
        workflow=task.workflow,
        input=task.input,
        # Whoever asks for the second run causes its calls, and so cannot check them.
        makers=sorted({*task.makers, *([asker.pk] if asker else [])}),
        parent_id=task.parent_id,
        spawned_at=task.spawned_at,
        lineage=task.lineage,
        known_secrets=task.known_secrets,
        conversation=task.conversation,
        turn_number=task.turn_number,
        slot=task.slot,
        previous_id=task.previous_id,
        rerun_of=task,
        committed_at=max((s.position for s in steps if s.tool == "run.commit"), default=0),
    )
    save_and_queue(new, caller.actor, rerun_of=str(task.pk))
    audit_events.record(
        task, "task.run_again", {"as": str(new.pk), "reason": reason}, actor=caller.actor
    )
    # The effects are now the new task's, to share and to undo.
    if task.report:
        task.report["done"], task.report["next"] = [], [ReportLine.SEE_RERUN(task=new)]
    task.save(update_fields=["report"])
    if not task.is_final:
        _give_back(task, all_steps[len(steps) :])
    task.reservations.update(task=new)
    task.repeats.update(task=new)
    task.children.update(parent=new)
    # The taken ones too, since a further rerun may drop the steps that took them.
    task.deliveries.update(task=new)
    if task.is_final:
        _rerun_children(caller, new, steps, reason)
    for step in steps:
        step.pk, step.task, step.approval, step.tries = None, new, None, 0
        step.note = step.note or StepNote.CARRIED_OVER(task=task)
    Step.objects.bulk_create(steps)
    return new


def _give_back(task: Task, dropped: list[Step]) -> None:
    """Free what the steps that are not carried over had reserved or taken."""
    first = dropped[0].position
    task.reservations.filter(position__gte=first).delete()
    task.repeats.filter(position__gte=first).delete()
    taken = Counter(s.input["event"] for s in dropped if s.tool == "run.wait_for" and s.succeeded)
    for name, count in taken.items():
        # Events are taken in order, so these steps took the latest ones.
        latest = task.deliveries.filter(name=name, is_taken=True).order_by("-pk")[:count]
        task.deliveries.filter(pk__in=latest).update(is_taken=False)


def _rerun_children(caller: Caller, task: Task, steps: list[Step], reason: str) -> None:
    """Rerun the children that the failure stopped, and failed ones that are yet to be joined."""
    joins = [step for step in steps if step.tool == "run.join"]
    joined = family.latest_runs([id for step in joins for id in step.input["children"]])
    spawned = [step for step in steps if step.spawns and step.succeeded]
    spawns = dict(zip(family.latest_runs([s.output for s in spawned]), spawned, strict=True))
    for child in task.children.filter(rerun=None, line_number=None):
        is_awaited = str(child.pk) in spawns.keys() - set(joined)
        has_failed = child.state == State.FAILED or child.missed_its_join
        if child.ending == Ending.STOPPED_BY_ANCESTOR or (is_awaited and has_failed):
            if obstacle := why_steps_forbid_rerun(child, list(child.steps.order_by("position"))):
                raise Conflict(f"Its child {child} cannot run again. {obstacle}")
            new_child = _create_rerun(caller, child, reason)
            if is_awaited:
                spawns[str(child.pk)].output = str(new_child.pk)
        elif child.state == State.COMPLETED:
            _rerun_children(caller, child, [], reason)
