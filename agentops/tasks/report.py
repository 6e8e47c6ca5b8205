"""What a final task did, what it did not and why, and what to do next. It outlives the steps."""

import json
from collections.abc import Iterator, Mapping

from agentops.sdk.values import UNTYPED, Json
from agentops.tasks import calls, family, usage
from agentops.tasks.models import Repeat, State, Step, StepKind, Task
from agentops.tasks.rerun import why_not_by_steps
from audit.actors import SERVER
from audit.models import Event

MAX_RESULTS = 20
MAX_RESULT_CHARS = 2000


def write(task: Task, steps: list[Step], kept: Mapping[int, str] | None = None) -> None:
    """`kept` says, by the id of an effect, why a rollback left it. The caller saves the task."""
    has_children = any(step.spawns for step in steps)
    descendants = family.descendants(task) if has_children else []
    everything = family.changes([task, *descendants]) if descendants else steps
    effects = [step for step in everything if step.had_effect or _is_counted_on(step)]
    undone = {step.undoes_id for step in everything if step.undoes_id and step.succeeded}
    if task.parent_id and kept is not None:
        undone |= _undone_by_ancestors(task)
    outcomes = [call[-1] for call in calls.grouped(steps) if not call[-1].undoes_id]
    is_whole = task.state == State.COMPLETED and not task.degraded

    task.report = {
        "done": [
            _entry(step, note=(kept or {}).get(step.pk) or step.note or None)
            for step in effects
            if step.pk not in undone
        ],
        "undone": [_entry(step) for step in effects if step.pk in undone],
        "not_done": [_entry(step, why=step.error) for step in outcomes if not step.succeeded],
        "degraded": task.degraded,
        "usage": UNTYPED.encode(usage.of_steps(steps)),
        "results": [] if is_whole else _results([s for s in outcomes if s.pk not in undone]),
    }
    if task.state != State.COMPLETED:
        rest = {"task": str(task.pk), "step": None, "tool": None}
        task.report["not_done"].append(rest | {"summary": "The rest of it", "why": task.error})
    task.report["next"] = list(_advice(task, steps, descendants))


def _is_counted_on(step: Step) -> bool:
    repeats = Repeat.objects.filter(task=step.task_id, position=step.position)
    return step.is_repeat and repeats.exists()


def _undone_by_ancestors(task: Task) -> set[int]:
    undos = Step.objects.filter(task__in=family.ancestor_ids(task.pk), status="succeeded")
    return set(undos.exclude(undoes=None).values_list("undoes", flat=True))


def _entry(step: Step, **more: Json) -> Json:
    about = {"task": str(step.task_id), "step": step.position, "tool": step.tool}
    return about | {"summary": step.summary} | more


def _results(outcomes: list[Step]) -> list[Json]:
    of_tools = [step for step in outcomes if step.kind != StepKind.RUN and not step.asks_a_model]
    have = [step for step in of_tools if step.succeeded and step.output is not None]
    return [_entry(step, output=_abridged(step.output)) for step in have[-MAX_RESULTS:]]


def _abridged(value: Json) -> Json:
    text = json.dumps(value, ensure_ascii=False)
    return value if len(text) <= MAX_RESULT_CHARS else text[:MAX_RESULT_CHARS] + "…"


def _advice(task: Task, steps: list[Step], descendants: list[Task]) -> Iterator[str]:
    for child in descendants:
        if not child.is_final:
            yield f"Follow {child}, which was still at work when this task ended."
    if task.state == State.COMPLETED:
        if task.degraded:
            yield "See whether the result will do, and make up for what was left out."
        return
    intact = task.state == State.FAILED and not task.report["undone"]
    if _has_been_restored(task):
        yield (
            "It comes from a backup, and may have had effects since that are not listed here. "
            "Look in the other systems before you do any of it again."
        )
    elif task.parent_id:
        yield "See its parent, which may have got round this, or may be run again."
    elif intact and not task.tool and not why_not_by_steps(task, steps):
        yield "Mend the cause. An operator can then run it again from the failed step."
    elif not task.report["done"]:
        yield "Nothing of it remains in effect, so it is safe to submit again."
    if task.report["done"]:
        yield "What is listed as done remains in effect. Keep it, or undo it by hand."


def _has_been_restored(task: Task) -> bool:
    # Its actor lets the index event_by_actor serve this.
    restores = Event.objects.filter(actor=SERVER.name, action="backup.restored")
    return restores.filter(at__gt=task.created_at).exists()
