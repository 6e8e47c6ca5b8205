"""Runs a failed task again, as a new task that starts with the checkpoints before the failure.

1. The task's family is locked, and `why_not_rerun` checks that nothing could be done twice.
2. The new task takes over the old one's reservations, children and waiting events.
3. The children that the failure stopped are run again in the same way.
4. The steps before the call that failed are copied, so the new task replays them.
"""

from uuid import UUID

from django.db import transaction

from agentops.accounts.callers import Caller, Permission, clean_reason
from agentops.exceptions import Conflict
from agentops.tasks import audit_events, family, ownership
from agentops.tasks.models import Ending, State, Step, Task, group_by_call, lock_task
from agentops.tasks.submit import related_task, save_and_queue, submitter_for
from agentops.tasks.wording import ReportLine, StepNote


@transaction.atomic
def rerun(caller: Caller, task_id: UUID, reason: str = "") -> Task:
    """Run a failed task again, and return the new task. Raises Conflict if that is not safe."""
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
    return _create_rerun(caller, task, reason)


def why_not_rerun(task: Task) -> str | None:
    """Return the reason why the task cannot run again, or None if it can."""
    if task.state != State.FAILED:
        return f"Only a failed task runs again; this one is {task.get_state_display().lower()}."
    if task.tool:
        return "It is an outside agent's call, so that agent has to propose it again."
    if task.line_number:
        return "It is a line of a batch. Send it again in a new batch, or as a call of its own."
    if later := Task.objects.filter(rerun_of=task).first():
        return f"It has been run again already, as {later}."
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
    return original_task_id(task.rerun_of) if task.rerun_of else task.pk


def _steps_to_carry_over(task: Task, steps: list[Step]) -> list[Step]:
    """Return the steps before the call that failed."""
    calls = [call for call in group_by_call(steps) if not call[0].undoes_id]
    if task.failed_at:
        calls = [call for call in calls if call[0].position < task.failed_at]
    elif calls and not calls[-1][-1].succeeded:
        calls.pop()
    return [step for call in calls for step in call]


def _create_rerun(caller: Caller, task: Task, reason: str) -> Task:
    steps = _steps_to_carry_over(task, list(task.steps.order_by("position")))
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
    task.reservations.update(task=new)
    task.repeats.update(task=new)
    task.children.update(parent=new)
    task.deliveries.filter(is_taken=False).update(task=new)
    _rerun_children(caller, new, steps, reason)
    for step in steps:
        step.pk, step.task, step.approval, step.tries = None, new, None, 0
        step.note = step.note or StepNote.CARRIED_OVER(task=task)
    Step.objects.bulk_create(steps)
    return new


def _rerun_children(caller: Caller, task: Task, steps: list[Step], reason: str) -> None:
    """Rerun the children that the failure stopped, and failed ones that are yet to be joined."""
    joined = {id for step in steps if step.tool == "run.join" for id in step.input["children"]}
    spawns = {step.output: step for step in steps if step.spawns and step.succeeded}
    for child in task.children.filter(rerun=None, line_number=None):
        is_awaited = str(child.pk) in spawns.keys() - joined
        has_failed = child.state == State.FAILED or child.missed_its_join
        if child.ending == Ending.STOPPED_BY_ANCESTOR or (is_awaited and has_failed):
            if obstacle := why_steps_forbid_rerun(child, list(child.steps.order_by("position"))):
                raise Conflict(f"Its child {child} cannot run again. {obstacle}")
            new_child = _create_rerun(caller, child, reason)
            if is_awaited:
                spawns[str(child.pk)].output = str(new_child.pk)
        elif child.state == State.COMPLETED:
            _rerun_children(caller, child, [], reason)
