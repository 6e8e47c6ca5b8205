"""Runs a task again, as a new task that starts with copies of the old one's checkpoints.

A failed task goes on from the call that failed. One that waits for code goes on from the first
call that the code now makes differently. Any task can go on from a step that an operator names.

1. The task's family is locked, and `rerun_rules` checks that nothing could be done twice.
2. The new task takes over the old one's reservations, children and events.
3. The children that a failure stopped are run again in the same way.
4. The earlier steps are copied, so the new task replays them.
5. A task that was still open is cancelled, and undoes nothing.

A dry run gets only the copies, and leaves the old task alone. `engine.dry_runs` runs it.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Max, QuerySet
from django.utils.translation import gettext

from agentops.accounts.callers import Caller, Permission, clean_reason
from agentops.exceptions import Conflict, explain
from agentops.sdk import registry
from agentops.tasks import audit_events, endings, family, ownership, rerun_rules, selectors
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import (
    LARGE_FIELDS,
    Ending,
    State,
    Step,
    Task,
    Trait,
    WaitingFor,
    lock_task,
)
from agentops.tasks.submit import related_task, save_and_queue, submitter_for
from agentops.tasks.wording import ReportLine, StepNote

MAX_INSTRUCTIONS_CHARS = 100_000


@dataclass(frozen=True)
class Changes:
    """How a new run is to differ from the old one."""

    from_step: int | None = None
    dry_run: bool = False
    # For an agent. With None it keeps what the old run had.
    instructions: str | None = None
    model: str | None = None

    @property
    def overrides(self) -> dict[str, str]:
        """The instructions and the model that are given, as `Task.overrides` has them."""
        given = {"instructions": self.instructions, "model": self.model}
        # A browser sends each line's end as two characters.
        return {k: v.replace("\r\n", "\n").strip() for k, v in given.items() if v is not None}


NO_CHANGES = Changes()


@dataclass
class Reruns:
    """What has come of running many tasks again."""

    started: list[Task] = field(default_factory=list)
    # The reason for each task that was left as it was.
    refused: dict[Task, str] = field(default_factory=dict)
    # How many were not tried, because the limit was reached.
    remaining: int = 0


@transaction.atomic
def rerun(caller: Caller, task_id: UUID, reason: str = "", changes: Changes = NO_CHANGES) -> Task:
    """Run a task again, and return the new task.

    Raises ValidationError if the changes do not fit it, and Conflict if the rerun is not safe.
    """
    caller.require(Permission.OPERATE)
    reason = clean_reason(reason, required=False)
    family.lock_ancestors(task_id)
    task = lock_task(task_id)
    ownership.require_in_team(caller, task)
    # The task may be from before its workflow had a team.
    for workflow in task.workflows:
        ownership.require_may_start(caller, workflow)
    if changes != NO_CHANGES and (obstacle := rerun_rules.why_not_dry_run(task)):
        raise Conflict(obstacle)
    _check_changes(task, changes)
    if changes.dry_run:
        return _create_dry_run(caller, task, reason, changes)
    family.descendants(task, locked=True)
    if obstacle := rerun_rules.why_not_rerun(task, changes.from_step):
        raise Conflict(obstacle)
    new = _create_rerun(caller, task, reason, changes)
    if not task.is_final:
        # Its children have moved to the new task, so this stops none of them.
        wording = ErrorText.TASK_RERUN_BECAUSE if reason else ErrorText.TASK_RERUN_BY
        error = wording(task=new.pk, person=caller.actor.name, reason=reason)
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


def _check_changes(task: Task, changes: Changes) -> None:
    """Raise ValidationError if the changes do not fit the task."""
    if changes.from_step is not None:
        last = task.steps.filter(undoes=None).aggregate(last=Max("position", default=1))["last"]
        if not 1 <= changes.from_step <= last:
            refusal = gettext("from_step must be from 1 to {last}; got {given}.")
            raise ValidationError(refusal.format(last=last, given=changes.from_step))
    if len(changes.instructions or "") > MAX_INSTRUCTIONS_CHARS:
        refusal = gettext("Instructions may have {count:,} characters.")
        raise ValidationError(refusal.format(count=MAX_INSTRUCTIONS_CHARS))
    if changes.overrides:
        if (workflow := registry.workflows.get(task.workflow)) is None:
            refusal = gettext("There is no workflow {name!r} any more.")
            raise ValidationError(refusal.format(name=task.workflow))
        if mistake := workflow.mistake_in_overrides(changes.overrides):
            raise ValidationError(mistake)


def _create_dry_run(caller: Caller, task: Task, reason: str, changes: Changes) -> Task:
    all_steps = list(task.steps.order_by("position"))
    steps = rerun_rules.steps_before(all_steps, changes.from_step or 1)
    # It has no parent and is no turn, so that nothing waits for it or reads what it says.
    new = _start(
        caller,
        task,
        reason,
        changes,
        steps,
        dry_run_of=task,
        traits=[Trait.DRY_RUN],
        known_secrets=sorted(audit_events.collect_secrets(task, all_steps)),
    )
    for step in steps:
        if step.effect != "read" or step.starts_children:
            step.simulate()
    _copy_steps(steps, task, new)
    return new


def _create_rerun(caller: Caller, task: Task, reason: str, changes: Changes = NO_CHANGES) -> Task:
    all_steps = list(task.steps.order_by("position"))
    steps = rerun_rules.steps_to_keep(task, all_steps, changes.from_step)
    # People count on what a completed task has done, so no rollback of the new one undoes it.
    is_completed, first_new = task.state == State.COMPLETED, len(steps) + 1
    committed_at = first_new if is_completed else min(task.committed_at, first_new)
    new = _start(
        caller,
        task,
        reason,
        changes,
        steps,
        rerun_of=task,
        parent_id=task.parent_id,
        spawned_at=task.spawned_at,
        known_secrets=task.known_secrets,
        conversation=task.conversation,
        turn_number=task.turn_number,
        slot=task.slot,
        continues_id=task.continues_id,
        chain=task.chain,
        chain_number=task.chain_number,
        committed_at=committed_at,
    )
    # The effects are now the new task's, to share and to undo.
    if task.report:
        task.report["done"], task.report["next"] = [], [ReportLine.SEE_RERUN(task=new)]
    task.save(update_fields=["report"])
    if changes.from_step or not task.is_final:
        _give_back(task, all_steps[len(steps) :])
    task.reservations.update(task=new)
    task.repeats.update(task=new)
    task.children.update(parent=new)
    # The taken ones too, since a further rerun may drop the steps that took them.
    task.deliveries.update(task=new)
    if task.is_final and not is_completed:
        _rerun_children(caller, new, steps, reason)
    _copy_steps(steps, task, new)
    return new


def _start(
    caller: Caller, task: Task, reason: str, changes: Changes, kept: list[Step], **fields: Any
) -> Task:
    """Store and queue the new task of a rerun or a dry run, with an event for each task."""
    asker = submitter_for(caller)
    new = related_task(
        task,
        workflow=task.workflow,
        input=task.input,
        # Whoever asks for the second run causes its calls, and so cannot check them.
        makers=sorted({*task.makers, *([asker.pk] if asker else [])}),
        lineage=task.lineage,
        inherited=task.inherited,
        previous_id=task.previous_id,
        from_step=len(kept) + 1,
        overrides=task.overrides | changes.overrides,
        **fields,
    )
    link = "dry_run_of" if changes.dry_run else "rerun_of"
    save_and_queue(new, caller.actor, **{link: str(task.pk)})
    action = "task.dry_run_started" if changes.dry_run else "task.run_again"
    body = {"as": str(new.pk), "reason": reason, "from_step": new.from_step} | changes.overrides
    audit_events.record(task, action, body, actor=caller.actor)
    return new


def _copy_steps(steps: list[Step], task: Task, new: Task) -> None:
    for step in steps:
        step.copy_of = step.copy_of or step.pk
        step.pk, step.task, step.approval, step.tries = None, new, None, 0
        step.note = step.note or StepNote.CARRIED_OVER(task=task)
    Step.objects.bulk_create(steps)


def _give_back(task: Task, dropped: list[Step]) -> None:
    """Free what the steps that are not carried over had reserved or taken."""
    if not dropped:
        return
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
            child_steps = list(child.steps.order_by("position"))
            if obstacle := rerun_rules.why_steps_forbid_rerun(child, child_steps):
                refusal = gettext("Its child {child} cannot run again. {obstacle}")
                raise Conflict(refusal.format(child=child, obstacle=obstacle))
            new_child = _create_rerun(caller, child, reason)
            if is_awaited:
                spawns[str(child.pk)].output = str(new_child.pk)
        elif child.state == State.COMPLETED:
            _rerun_children(caller, child, [], reason)
