"""How far a task has got with its plan."""

from dataclasses import dataclass

from agentops.agents.plans.planner import PLAN_STEP_LABEL
from agentops.agents.plans.schema import Plan, PlanStep
from agentops.agents.plans.workflow import NAME
from agentops.sdk.replies import MODEL_LABEL
from agentops.sdk.values import Json
from agentops.tasks.models import Step, StepStatus, Task


@dataclass(frozen=True)
class Row:
    step: PlanStep
    # One of done, undone, skipped, failed, stopped, current, remaining and not_run.
    status: str
    # The task's latest call for it, or the note that it was skipped.
    latest: Step | None = None


@dataclass(frozen=True)
class Progress:
    plan: Json
    rows: list[Row]


def for_proposed_plan(plan: Json) -> Progress:
    return Progress(plan, [Row(step, "remaining") for step in Plan.model_validate(plan).steps])


def for_task(task: Task) -> Progress | None:
    """None if it has no plan, or if the steps that would tell are pruned."""
    steps = task.steps.order_by("position")
    if task.pruned_at:
        return None
    if task.workflow == NAME:
        plan, since = task.input["plan"], 0
    else:
        adoptions = steps.filter(label=PLAN_STEP_LABEL, status=StepStatus.SUCCEEDED)
        if (adoption := adoptions.last()) is None:
            return None
        plan, since = adoption.input["plan"], adoption.position
    later = steps.filter(position__gt=since).defer("input", "output")
    made = [step for step in later if step.label not in ("", MODEL_LABEL) or step.undoes_id]
    undone = {step.undoes_id for step in made if step.succeeded}
    made = [step for step in made if not step.undoes_id]
    latest = {step.label: step for step in made if step.tool != "run.sleep"}
    is_waiting = bool(made) and made[-1].tool == "run.sleep"
    rows = []
    for step in Plan.model_validate(plan).steps:
        last = latest.get(step.id)
        # As for a missing field, which makes no call.
        if task.error.startswith(f"{step}: "):
            status = "failed"
        elif last is None:
            status = "not_run" if task.is_final or task.ending else "remaining"
        elif not last.is_finished or (is_waiting and made[-1].label == step.id):
            status = "stopped" if task.is_final else "current"
        elif last.error_kind == "Stopped":
            status = "stopped"
        elif last.tool == "run.note":
            status = "skipped"
        elif not last.succeeded:
            status = "failed"
        else:
            status = "undone" if last.pk in undone else "done"
        rows.append(Row(step, status, last))
    return Progress(plan, rows)
