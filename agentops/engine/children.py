"""`run.spawn` and `run.join`."""

from typing import Any

from agentops.engine import steps, waits
from agentops.engine.parking import park
from agentops.engine.turn import Turn
from agentops.sdk import registry
from agentops.sdk.errors import StepFailed
from agentops.sdk.run import Child
from agentops.tasks import choosers, events, family, wishes
from agentops.tasks.models import BULKY, FINAL, Ending, State, Step, Task, WaitingFor
from agentops.tasks.submit import accept, derived_from

# Ends a workflow that spawns itself without end.
MAX_GENERATIONS = 10
MAX_ERRORS_SHOWN = 3


def spawn(task: Task, step: Step) -> None:
    step.summary = f"Start the child task {step.input['workflow']}"
    if task.parent_id and len(family.ancestor_ids(task.pk)) + 1 >= MAX_GENERATIONS:
        steps.fail(task, step, "TooDeep", f"tasks nest {MAX_GENERATIONS} deep at most")
        return
    lineage = {task.workflow: str(task.pk)} | task.lineage
    child = derived_from(task, **step.input, parent=task, lineage=lineage, spawned_at=step.position)
    child.known_secrets = sorted(events.secrets_of(task))
    accept(child, parent=str(task.pk))
    steps.succeed(task, step, str(child.pk))


def join(task: Task, step: Step) -> None:
    """Its checkpoint has each child's error, or None. Results stay with the children."""
    ids = step.input["children"]
    waits.begin(step, f"Join {len(ids)} child task{'s' * (len(ids) > 1)}", step.input["timeout"])
    children = task.children.filter(pk__in=ids).defer(*BULKY)
    still_open = children.exclude(state__in=FINAL)
    if is_over := waits.is_over(step):
        for child in still_open.order_by("spawned_at").select_for_update(no_key=True):
            wishes.set_pause(child, "")
            if not child.ending:
                wishes.end(child, Ending.CANCEL_AND_UNDO, wishes.JOIN_RAN_OUT)
    if still_open.exists():
        # Past the timeout too: the parent must not replace an effect that may yet stand.
        park(task, WaitingFor.CHILDREN, step.summary, until=None if is_over else step.due_at)
        return
    events.remember(task, (secret for child in children for secret in child.known_secrets))
    choosers.add(task, (user for child in children for user in child.choosers))
    errors = {str(c.pk): None if c.state == State.COMPLETED else c.error for c in children}
    steps.succeed(task, step, [errors.get(id, "It is no child of this task.") for id in ids])


def fill_in(turn: Turn, children: list[Child], errors: list[str | None]) -> list[str]:
    """Give each child its outcome. Returns how they fall short."""
    tasks = Task.objects.filter(pk__in=[child.id for child in children])
    by_id = {str(task.pk): task for task in tasks.only("workflow", "result", "degraded")}
    notes = []
    for child, error in zip(children, errors, strict=True):
        child.error, name = error, f"{child.workflow} {child.id[:8]}"
        if error is None:
            child.result = result_of(turn, by_id[child.id])
            notes += [f"{name}: {note}" for note in by_id[child.id].degraded]
        else:
            notes.append(f"{name} did not complete: {error}")
    return notes


def require_enough(children: list[Child], at_least: int, position: int) -> None:
    errors = [child.error for child in children if child.error is not None]
    if (completed := len(children) - len(errors)) < at_least:
        tally = f"run.join: {completed} of {len(children)} completed, and it needs {at_least}."
        message = " ".join([tally, *errors[:MAX_ERRORS_SHOWN]])
        raise StepFailed(message, tool="run.join", kind="TooFew", position=position)


def result_of(turn: Turn, task: Task) -> Any:
    with turn.fitting(f"The result of {task} no longer fits its workflow"):
        return registry.workflows[task.workflow].signature.decode_result(task.result)
