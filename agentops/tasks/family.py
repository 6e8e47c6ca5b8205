"""Finds and locks the relatives of a task.

Whoever locks several tasks of one family locks them from the root down, and those of one chain from
the oldest on, to avoid deadlocks.
"""

from uuid import UUID

from agentops.tasks.models import LARGE_FIELDS, Step, Task, lock_task


def ancestor_ids(task_id: UUID) -> list[UUID]:
    """Return the ids of the task's ancestors, with the root first."""
    parent_id = Task.objects.values_list("parent", flat=True).get(pk=task_id)
    return [*ancestor_ids(parent_id), parent_id] if parent_id else []


def lock_ancestors(task_id: UUID) -> None:
    """Lock the task's ancestors, from the root down, until the transaction ends."""
    while True:
        ids = ancestor_ids(task_id)
        for id in ids:
            lock_task(id, is_brief=True)
        # A rerun may have adopted the task while this waited for a lock.
        if not ids or ids == ancestor_ids(task_id):
            return


def descendants(
    *parents: Task, locked: bool = False, superseded: bool = False, limit: int | None = None
) -> list[Task]:
    """Return the descendants of these tasks, each after its parent.

    `locked` locks them too. A locked task can spawn no more, so that list is complete. `superseded`
    includes the tasks that have been run again. `limit` bounds each generation.
    """
    tasks = Task.objects.defer(*LARGE_FIELDS).order_by("spawned_at", "line_number", "created_at")
    if not superseded:
        # A task that was run again has handed its effects on to its second run.
        tasks = tasks.filter(rerun=None)
    if locked:
        tasks = tasks.select_for_update(no_key=True, of=["self"])
    found: list[Task] = []
    generation = list(parents)
    while generation := list(tasks.filter(parent__in=generation)[:limit]):
        found += generation
    return found


def latest_runs(task_ids: list[str]) -> list[str]:
    """Return these ids, with the latest task in place of each that was run again or continued."""
    tasks = Task.objects.filter(pk__in=[UUID(id) for id in task_ids])
    later = {
        str(id): str(rerun or _last_in_chain(chain))
        for id, rerun, continued_as, chain in tasks.values_list(
            "pk", "rerun", "continued_as", "chain"
        )
        if rerun or continued_as
    }
    return latest_runs([later.get(id, id) for id in task_ids]) if later else task_ids


def _last_in_chain(chain: UUID | None) -> UUID:
    """Return the id of the chain's last task, which may have been run again. This takes no walk."""
    tasks = Task.objects.filter(chain=chain, rerun_of=None)
    return tasks.values_list("pk", flat=True).latest("chain_number")


def current_id(task: Task) -> UUID:
    """Return the task's own id, or if it has continued as new, that of its chain's latest task."""
    return UUID(latest_runs([str(task.pk)])[0]) if task.continued_as_id else task.pk


def lock_current(task_id: UUID) -> Task:
    """Lock the task and return it, or if it has continued as new, its chain's latest task."""
    task = lock_task(task_id)
    # The latest may continue too, while this waits for its lock.
    while task.continued_as_id:
        task = lock_task(current_id(task))
    return task


def earlier_runs(task: Task) -> list[UUID]:
    """Return the ids of the tasks whose steps this one has taken over, with the first run last."""
    ids, id = [], task.rerun_of_id
    while id:
        ids.append(id)
        id = Task.objects.values_list("rerun_of", flat=True).get(pk=id)
    return ids


def first_run(task: Task) -> UUID:
    """Return the id of the first task in a series of reruns. A dry run has its original's."""
    if task.dry_run_of_id:
        task = Task.objects.only("rerun_of").get(pk=task.dry_run_of_id)
    return [task.pk, *earlier_runs(task)][-1]


def is_no_longer_started(task: Task) -> bool:
    """Whether an ancestor's code now differs at or before the step that led to this task."""
    if task.parent_id is None:
        return False
    parent = Task.objects.only("waiting_for", "differs_at", "parent", "spawned_at").get(
        pk=task.parent_id
    )
    differs_at = parent.differs_at if parent.is_stranded else None
    is_before_it = differs_at is not None and differs_at <= (task.spawned_at or 0)
    return is_before_it or is_no_longer_started(parent)


def effect_steps(tasks: list[Task]) -> list[Step]:
    """Return the tasks' effects and compensations, in the order in which they finished."""
    steps = Step.objects.filter(task__in=tasks).exclude(effect="read").defer("input", "output")
    return list(steps.order_by("finished_at", "position"))


def undone_with(task: Task, descendants: list[Task]) -> list[Task]:
    """Return the descendants whose effects are undone if the task's own are."""
    reached = {task.pk: task}
    for child in descendants:
        parent = reached.get(child.parent_id) if child.parent_id else None
        if parent and _goes_with(child, parent):
            reached[child.pk] = child
    return list(reached.values())[1:]


def undone_by_cancel(task: Task, descendants: list[Task]) -> set[UUID]:
    """Return the ids of the tasks whose effects a cancel with undo would undo, its own included.

    A child that was spawned before a commit is among them if it is still open, because
    `endings.request_ending` does not leave it half done.
    """
    undone = {task.pk, *(child.pk for child in undone_with(task, descendants))}
    for child in descendants:
        undoes_itself = not child.is_final and (child.undoes or not child.ending)
        if undoes_itself and child.pk not in undone:
            undone |= {child.pk, *(each.pk for each in undone_with(child, descendants))}
    return undone


def being_rolled_back(task_ids: set[UUID]) -> set[UUID]:
    """Return those of the tasks whose effects an unfinished rollback, or an ancestor's, undoes."""
    tasks = Task.objects.only("state", "ending", "parent", "spawned_at", "committed_at")
    known: dict[UUID, Task] = {}
    generation = task_ids
    while generation:
        known |= (found := tasks.in_bulk(generation))
        generation = {task.parent_id for task in found.values() if task.parent_id} - known.keys()

    def is_reached(task: Task) -> bool:
        if task.undoes and not task.is_final:
            return True
        parent = known[task.parent_id] if task.parent_id else None
        return bool(parent and _goes_with(task, parent) and is_reached(parent))

    return {id for id in task_ids if is_reached(known[id])}


def _goes_with(child: Task, parent: Task) -> bool:
    """Whether the child's effects are undone when its parent's are."""
    return (child.spawned_at or 0) >= parent.committed_at and not child.keeps_its_effects
