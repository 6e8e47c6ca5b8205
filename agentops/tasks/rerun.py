"""Running a failed task again: a new task that starts with the checkpoints before the failure."""

from uuid import UUID

from django.db import transaction

from agentops.accounts.callers import Caller, Permission, clean_reason
from agentops.exceptions import Conflict
from agentops.tasks import audit_events, family
from agentops.tasks.models import Ending, State, Step, Task, group_by_call, lock_task
from agentops.tasks.submit import related_task, save_and_queue, submitter_for
from agentops.tasks.wording import ReportLine, StepNote


@transaction.atomic
def rerun(caller: Caller, task_id: UUID, reason: str = "") -> Task:
    caller.require(Permission.OPERATE)
    reason = clean_reason(reason, required=False)
    family.lock_ancestors(task_id)
    task = lock_task(task_id)
    family.descendants(task, locked=True)
    if refusal := why_not_rerun(task):
        raise Conflict(refusal)
    return _again(caller, task, reason)


def why_not_rerun(task: Task) -> str | None:
    if task.state != State.FAILED:
        return f"Only a failed task runs again; this one is {task.get_state_display().lower()}."
    if task.tool:
        return "It is an outside agent's call, so that agent has to propose it again."
    if later := Task.objects.filter(rerun_of=task).first():
        return f"It has been run again already, as {later}."
    if task.pruned_at:
        return "Its checkpoints have been pruned, so nothing could tell what not to repeat."
    ancestors = Task.objects.filter(pk__in=family.ancestor_ids(task.pk))
    if unsettled := ancestors.exclude(state=State.COMPLETED).first():
        return f"It is part of {unsettled}, which has not completed. Run that one again instead."
    changes = family.effect_steps([task, *family.descendants(task)])
    if any(step.undoes_id and step.succeeded for step in changes):
        return "Some of it has been undone, and later steps would count on that. Submit it anew."
    return why_steps_forbid_rerun(
        task, list(task.steps.order_by("position").defer("input", "output"))
    )


def why_steps_forbid_rerun(task: Task, steps: list[Step]) -> str | None:
    carried = len(_carried(task, steps))
    for step in steps:
        if step.had_effect and step.error:
            return f"The result of {step} was lost, so the workflow cannot get past it."
        if step.position > carried and not step.succeeded and step.may_have_happened():
            return f"Its {step} has since reported that it succeeded, and would be repeated."
        if step.position > carried and (step.had_effect or step.spawns):
            return f"After the failure came {step}, which a second run might repeat."
    return None


def original_task_id(task: Task) -> UUID:
    """The task that a line of reruns began with."""
    return original_task_id(task.rerun_of) if task.rerun_of else task.pk


def _carried(task: Task, steps: list[Step]) -> list[Step]:
    """The steps before the call that failed."""
    made = [call for call in group_by_call(steps) if not call[0].undoes_id]
    if task.failed_at:
        made = [call for call in made if call[0].position < task.failed_at]
    elif made and not made[-1][-1].succeeded:
        made.pop()
    return [step for call in made for step in call]


def _again(caller: Caller, task: Task, reason: str) -> Task:
    steps = _carried(task, list(task.steps.order_by("position")))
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
    _renew_children(caller, new, steps, reason)
    for step in steps:
        step.pk, step.task, step.approval, step.tries = None, new, None, 0
        step.note = step.note or StepNote.CARRIED_OVER(task=task)
    Step.objects.bulk_create(steps)
    return new


def _renew_children(caller: Caller, task: Task, steps: list[Step], reason: str) -> None:
    """Those that the failure stopped, and those that a join to come would only see fail again."""
    joined = {id for step in steps if step.tool == "run.join" for id in step.input["children"]}
    spawns = {step.output: step for step in steps if step.spawns and step.succeeded}
    for child in task.children.filter(rerun=None):
        is_awaited = str(child.pk) in spawns.keys() - joined
        has_failed = child.state == State.FAILED or child.missed_its_join
        if child.ending == Ending.STOP or (is_awaited and has_failed):
            if refusal := why_steps_forbid_rerun(child, list(child.steps.order_by("position"))):
                raise Conflict(f"Its child {child} cannot run again. {refusal}")
            renewed = _again(caller, child, reason)
            if is_awaited:
                spawns[str(child.pk)].output = str(renewed.pk)
        elif child.state == State.COMPLETED:
            _renew_children(caller, child, [], reason)
