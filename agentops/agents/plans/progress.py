"""Works out how far a task has got with its plan, from the task's stored steps.

A plan's step may make several stored steps, such as retries and repeats. They all have its id as
their label.
"""

from dataclasses import dataclass

from django.db import models
from django.utils.translation import pgettext_lazy

from agentops.agents.plans import workflow
from agentops.agents.plans.planner import PLAN_STEP_LABEL
from agentops.agents.plans.schema import Plan, PlanStep
from agentops.sdk.values import Json
from agentops.tasks.models import ErrorKind, Step, StepStatus, Task


class RowStatus(models.TextChoices):
    """Where one step of a plan is."""

    REMAINING = "remaining", pgettext_lazy("status in a plan", "Remaining")
    CURRENT = "current", pgettext_lazy("status in a plan", "Current")
    DONE = "done", pgettext_lazy("status in a plan", "Done")
    UNDONE = "undone", pgettext_lazy("status in a plan", "Undone")
    SKIPPED = "skipped", pgettext_lazy("status in a plan", "Skipped")
    FAILED = "failed", pgettext_lazy("status in a plan", "Failed")
    STOPPED = "stopped", pgettext_lazy("status in a plan", "Stopped")
    NOT_RUN = "not_run", pgettext_lazy("status in a plan", "Not run")


@dataclass(frozen=True)
class Row:
    """One step of a plan, and its status."""

    step: PlanStep
    status: RowStatus
    # The task's latest call for it, or the note that it was skipped.
    latest: Step | None = None


@dataclass(frozen=True)
class Progress:
    """A plan in its stored form, and a row for each of its steps."""

    plan: Json
    rows: list[Row]


def for_proposed_plan(plan: Json) -> Progress:
    """Return the progress of a plan that has not started."""
    steps = Plan.model_validate(plan).steps
    return Progress(plan, [Row(step, RowStatus.REMAINING) for step in steps])


def for_task(task: Task) -> Progress | None:
    """Return the progress of the task's latest plan. None if it has none, or has been pruned."""
    if task.pruned_at or task.line_number:
        return None
    steps = task.steps.order_by("position")
    if task.workflow == workflow.NAME:
        plan = task.input["plan"]
    elif submission := steps.filter(label=PLAN_STEP_LABEL, status=StepStatus.SUCCEEDED).last():
        plan = submission.input["plan"]
        steps = steps.filter(position__gt=submission.position)
    else:
        return None
    return Progress(plan, _rows(task, plan, list(steps.defer("input", "output"))))


def _rows(task: Task, plan: Json, steps: list[Step]) -> list[Row]:
    undone_ids = {step.undoes_id for step in steps if step.succeeded}
    of_plan = [step for step in steps if step.label and not (step.asks_a_model or step.undoes_id)]
    latest_by_id = {step.label: step for step in of_plan if step.tool != "run.sleep"}
    # A step with `repeat` sleeps between its calls.
    sleeping_id = of_plan[-1].label if of_plan and of_plan[-1].tool == "run.sleep" else None

    rows = []
    for plan_step in Plan.model_validate(plan).steps:
        latest = latest_by_id.get(plan_step.id)
        # A step that fails without a call, as over a missing field, leaves only the task's error.
        if task.error.startswith(plan_step.error_prefix):
            status = RowStatus.FAILED
        elif latest is None:
            status = RowStatus.NOT_RUN if task.is_final or task.ending else RowStatus.REMAINING
        elif not latest.is_finished or plan_step.id == sleeping_id:
            status = RowStatus.STOPPED if task.is_final else RowStatus.CURRENT
        elif latest.error_kind == ErrorKind.STOPPED:
            status = RowStatus.STOPPED
        elif latest.tool == "run.note":
            status = RowStatus.SKIPPED
        elif not latest.succeeded:
            status = RowStatus.FAILED
        else:
            status = RowStatus.UNDONE if latest.pk in undone_ids else RowStatus.DONE
        rows.append(Row(plan_step, status, latest))
    return rows
