"""Carries out `run.continue_as_new`: completes a task, and starts the next one of its chain.

It is a way for a workflow to end, like `return`, and so makes no step. All of this happens in one
transaction, under the task's lock and fence:

1. If the task has been paused or cancelled meanwhile, it is requeued, and nothing starts.
2. The new task is stored. It has the old one's people and secrets, and what the guards remember.
3. It takes over the untaken events, the files that it needs, and the children that are still open.
4. The old task completes. Its effects are final, as after `run.commit()`.

Whoever knows only an earlier id reaches the new task through `family.lock_current`.
"""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NoReturn
from uuid import UUID

from agentops.engine import completion
from agentops.engine.execution import Execution, Unwind
from agentops.guards import loops
from agentops.sdk.values import Json
from agentops.tasks import audit_events, choosers, family
from agentops.tasks.errors import ErrorText
from agentops.tasks.files import access as file_access
from agentops.tasks.models import Inheritance, State, Task
from agentops.tasks.submit import related_task, save_and_queue
from audit.now import now
from audit.text import keys_and_values

# A chain has no budget of steps or of time, so this is what stops one that has run away.
MAX_TASKS_WITHOUT_WAITING = 100
# Under a second, so that `run.sleep(1)` surely counts.
MIN_WAIT = timedelta(seconds=0.5)
# A chain that gets a new token in each task must not collect them for ever.
MAX_SECRETS = 1000
RUNAWAY = ErrorText.CHAIN_NEVER_WAITS(count=MAX_TASKS_WITHOUT_WAITING)


def accept(execution: Execution, given: Mapping[str, Any]) -> dict[str, Json]:
    """Return the new task's input as it is stored. Raises InvalidArguments if it does not fit."""
    assert execution.workflow is not None
    if execution.task.turn_number:
        raise RuntimeError(
            "A turn of a conversation cannot continue as new, because the next turn waits for its "
            "answer. Return, or spawn a child that continues."
        )
    execution.workflow.signature.check_from_python(given)
    return execution.workflow.accept(given)


def complete(
    execution: Execution, input: dict[str, Json], history: loops.History, degraded: list[str]
) -> NoReturn:
    """Complete the task, and start a new one with this input."""
    if execution.task.is_dry_run:
        # It starts nothing, and shows as its result what the new task would have been given.
        completion.complete(execution, {"continue_as_new": input}, degraded)
    with execution.lock_or_requeue(with_ancestors=bool(execution.task.parent_id)) as task:
        task.committed_at = len(execution.steps) + 1
        _hand_over(task, _new_task(task, input, history))
        task.degraded = degraded
        task.proceed()
        task.complete(None)
        completion.save_as_final(task, execution.steps)
    raise Unwind


def _new_task(task: Task, input: dict[str, Json], history: loops.History) -> Task:
    """Return the unsaved task that continues this one."""
    secrets = _secrets_to_keep(task, input)
    without_waiting = 0 if _has_waited(task) else task.inheritance.tasks_without_waiting + 1
    is_runaway = without_waiting >= MAX_TASKS_WITHOUT_WAITING
    inheritance = Inheritance(
        editors=sorted(choosers.unchecked_editors(task)),
        tool_secrets=sorted(secrets & audit_events.secrets_of_tools(task)),
        writes=history.latest_writes(),
        # Whoever resumes it allows as many again.
        tasks_without_waiting=0 if is_runaway else without_waiting,
    )
    new = related_task(
        task,
        workflow=task.workflow,
        input=input,
        continues=task,
        chain=task.chain or task.pk,
        chain_number=(task.chain_number or 1) + 1,
        inherited=inheritance.to_json(),
        known_secrets=sorted(secrets),
        lineage=task.lineage,
        slot=task.slot,
        previous_id=task.previous_id,
        # Before its first step, so that its rollback leaves the children that it takes over.
        committed_at=1,
        pause=ErrorText.PAUSED_BY_THE_ENGINE(reason=RUNAWAY) if is_runaway else "",
    )
    if _is_needed_by_ancestors(task):
        new.parent_id, new.spawned_at = task.parent_id, task.spawned_at
        new.traceparent = task.traceparent
    return new


def _hand_over(task: Task, new: Task) -> None:
    """Store the new task, link the locked old one to it, and move what is still to be done."""
    parent: dict[str, Json] = {"parent": str(new.parent_id)} if new.parent_id else {}
    save_and_queue(new, continues=str(task.pk), **parent)
    if new.pause:
        audit_events.record(new, "task.paused", {"reason": RUNAWAY})
    task.continued_as, task.chain, task.chain_number = new, new.chain, task.chain_number or 1
    task.save(update_fields=["continued_as", "chain", "chain_number", "committed_at"])

    untaken = task.deliveries.filter(is_taken=False)
    # One payload at a time, because each may have a megabyte.
    for payload in untaken.values_list("payload", flat=True).iterator(chunk_size=10):
        file_access.pass_on(new, payload)
    file_access.pass_on(new, new.input)
    events = untaken.update(task=new)

    children = _children_with_open_work(task)
    Task.objects.filter(pk__in=children).update(parent=new, spawned_at=0)
    body = {
        "continued_as": str(new.pk),
        "events": events,
        "open_children": sorted(map(str, children)),
        "is_child": bool(new.parent_id),
    }
    audit_events.record(task, "task.continued", body)


def _children_with_open_work(task: Task) -> set[UUID]:
    """Lock the task's descendants. Returns the children that are open, or have one that is."""
    with_open_work: set[UUID | None] = set()
    descendants = family.descendants(task, locked=True)
    for each in reversed(descendants):
        if not each.is_final or each.pk in with_open_work:
            with_open_work |= {each.pk, each.parent_id}
    return {each.pk for each in descendants if each.parent_id == task.pk} & with_open_work


def _is_needed_by_ancestors(task: Task) -> bool:
    """Whether an ancestor may yet join, stop or undo the task.

    If none may, the chain leaves the family. Otherwise none of its tasks would ever be pruned.
    """
    if task.parent_id is None:
        return False
    ancestors = Task.objects.filter(pk__in=family.ancestor_ids(task.pk))
    return ancestors.exclude(state=State.COMPLETED).exists()


def _has_waited(task: Task) -> bool:
    """Whether the task has waited for anything, or has taken an event that was already there."""
    idle = now() - task.created_at - task.queue_delay - task.worked
    return idle >= MIN_WAIT or task.deliveries.filter(is_taken=True).exists()


def _secrets_to_keep(task: Task, input: dict[str, Json]) -> set[str]:
    """Return the task's secrets. If there are too many, only those that the new input quotes."""
    secrets = audit_events.secrets_of(task)
    if len(secrets) <= MAX_SECRETS:
        return set(secrets)
    passed_on = "\n".join(keys_and_values([input, task.metadata]))
    return {secret for secret in secrets if secret in passed_on}
