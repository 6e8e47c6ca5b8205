"""Says whether a task can safely run again, and which of its steps a new run would keep.

A rerun must not repeat an effect. So it is refused if any step that it does not keep had an effect,
or may have had one. A dry run has no effect, and needs only steps to copy.
"""

from django.db.models import Q
from django.utils.translation import gettext

from agentops.tasks import code_versions, conversations, family
from agentops.tasks.models import Line, State, Step, StepStatus, Task, WaitingFor, group_by_call
from approvals.kinds import Choice
from approvals.models import Decision
from audit.messages import translated


def why_not_dry_run(task: Task) -> str | None:
    """Return the reason why the task cannot have a dry run, or None if it can."""
    if task.is_dry_run:
        return gettext("It is a dry run. Start from the task that it is a dry run of.")
    if task.tool:
        return gettext("It is an outside agent's call, so that agent has to propose it again.")
    if task.line_number:
        return gettext(
            "It is a line of a batch. Send it again in a new batch, or as a call of its own."
        )
    if task.pruned_at:
        return gettext(
            "Its checkpoints have been pruned, so nothing could tell what not to repeat."
        )
    return None


def why_not_rerun(task: Task, from_step: int | None = None) -> str | None:
    """Return the reason why the task cannot run again, or None if it can.

    Without `from_step`, it would go on from the step that failed or differs.
    """
    if later := Task.objects.filter(rerun_of=task).first():
        return gettext("It has been run again already, as {task}.").format(task=later)
    if task.continued_as_id:
        why = gettext("It has continued as {task}, and a second run would double its chain.")
        return why.format(task=task.continued_as)
    if not (from_step or task.state == State.FAILED or task.waiting_for == WaitingFor.CODE):
        why = gettext(
            "Only a failed task, or one that waits for code, runs again; this one is {state}. "
            "For any other, name the step to start from."
        )
        return why.format(state=task.get_state_display().lower())
    if obstacle := why_not_dry_run(task):
        return obstacle
    if obstacle := _why_not_once_ended(task) if task.is_final else _why_not_while_open(task):
        return obstacle
    if task.is_final and not from_step:
        return why_steps_forbid_rerun(task, _steps_of(task))
    if task.waiting_for == WaitingFor.CODE and (from_step or 0) > (task.differs_at or 0) > 0:
        why = gettext("The code now differs at step {position}. Start there, or before it.")
        return why.format(position=task.differs_at)
    return why_not_from(task, from_step or task.differs_at)


def _why_not_once_ended(task: Task) -> str | None:
    if conversations.has_later_turns(task):
        return gettext(
            "Its conversation has gone on, and may have done the same. Send a new message."
        )
    ancestors = Task.objects.filter(pk__in=family.ancestor_ids(task.pk))
    if unfinished := ancestors.exclude(state=State.COMPLETED).first():
        why = gettext("It is part of {task}, which has not completed. Run that one again instead.")
        return why.format(task=unfinished)
    effects = family.effect_steps([task, *family.descendants(task)])
    if any(step.undoes_id and step.succeeded for step in effects):
        return gettext(
            "Some of it has been undone, and later steps would count on that. Submit it anew."
        )
    return None


def _why_not_while_open(task: Task) -> str | None:
    if task.ending:
        return gettext("It is being cancelled or rolled back.")
    if task.pause:
        return gettext("It is paused. Resume it first.")
    if task.waiting_for == WaitingFor.CODE:
        workers = code_versions.of_live_workers()
        if task.code_version != code_versions.agreed_version(workers, task.workflow):
            return gettext(
                "The workers have yet to agree that it differs. Finish the deploy first."
            )
    return None


def why_not_from(task: Task, position: int | None) -> str | None:
    """Return why a rerun from this step would be unsafe or useless, or else None."""
    if position is None:
        return gettext(
            "No step of it differs, so a new task would stop at the same place. Mend the code."
        )
    steps = _steps_of(task)
    kept = steps_before(steps, position)
    has_effects = any(step.had_effect or step.starts_children for step in kept)
    for step in steps[len(kept) :]:
        is_under_way = step.status in (StepStatus.RUNNING, StepStatus.UNKNOWN)
        if step.had_effect or _was_done_by_hand(step):
            return _about(
                step, gettext("Its {step} has been done, and a second run might repeat it.")
            )
        if step.tool == "run.commit" and has_effects:
            return _about(
                step,
                gettext("Its {step} has made its effects final, and a second run might undo them."),
            )
        if _may_have_happened(step) or (is_under_way and step.effect != "read"):
            return _about(
                step, gettext("Its {step} may have been done, and a second run might repeat it.")
            )
        if (step.spawns and step.succeeded) or (step.is_batch and _has_started_lines(step)):
            return _about(
                step,
                gettext("Its {step} has started other tasks, and a second run might repeat them."),
            )
    return None


def _may_have_happened(step: Step) -> bool:
    # A copy has no attempts, so a late success is with its original.
    original = Step.objects.filter(pk=step.copy_of).first() if step.copy_of else None
    return (original or step).may_have_happened()


def _has_started_lines(step: Step) -> bool:
    # A batch stays with the task that made it, and only a finished step is ever copied.
    batch = Q(batch__task=step.task_id, batch__position=step.position)
    lines = Line.objects.filter(Q(batch=step.output["batch"]) if step.succeeded else batch)
    return lines.exclude(task=None).exists()


def _was_done_by_hand(step: Step) -> bool:
    """Whether an operator has supplied the result of an effect. Its step may not have that yet."""
    supplied = Decision.objects.filter(approval=step.approval_id, choice=Choice.SUPPLY)
    return step.effect != "read" and step.approval_id is not None and supplied.exists()


def why_steps_forbid_rerun(task: Task, steps: list[Step]) -> str | None:
    """Return the reason why these steps of the task rule out a rerun, or None if they do not."""
    last_carried = len(steps_to_keep(task, steps))
    for step in steps:
        if step.had_effect and step.error:
            return _about(
                step, gettext("The result of {step} was lost, so the workflow cannot get past it.")
            )
        if step.position > last_carried and not step.succeeded and _may_have_happened(step):
            return _about(
                step,
                gettext("Its {step} has since reported that it succeeded, and would be repeated."),
            )
        if step.position > last_carried and (step.had_effect or step.starts_children):
            return _about(
                step, gettext("After the failure came {step}, which a second run might repeat.")
            )
    return None


def steps_to_keep(task: Task, steps: list[Step], from_step: int | None = None) -> list[Step]:
    """Return the steps before that one, or else before the call that failed or differs."""
    if from_step:
        return steps_before(steps, from_step)
    if task.waiting_for == WaitingFor.CODE and task.differs_at:
        return steps_before(steps, task.differs_at)
    calls = [call for call in group_by_call(steps) if not call[0].undoes_id]
    if task.failed_at:
        calls = [call for call in calls if call[0].position < task.failed_at]
    elif calls and not calls[-1][-1].succeeded:
        calls.pop()
    return [step for call in calls for step in call]


def steps_before(steps: list[Step], position: int) -> list[Step]:
    """Return the steps of the calls that ended before this position."""
    calls = (call for call in group_by_call(steps) if not call[0].undoes_id)
    return [step for call in calls if call[-1].position < position for step in call]


def _steps_of(task: Task) -> list[Step]:
    return list(task.steps.order_by("position").defer("input", "output", "request"))


def _about(step: Step, template: str) -> str:
    return template.format(step=translated(str(step)))
