"""Making a step, and the changes to one that no attempt makes."""

from typing import Any

from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.tasks import events
from agentops.tasks.models import Step, StepStatus, Task
from audit.now import Now


def aim(step: Step, tool: Tool[..., Any], input: dict[str, Json]) -> None:
    """Set what will run, with everything that follows from it."""
    step.input = input
    step.effect = tool.effect
    step.summary = tool.sentence(input)
    step.idempotency_key = digest([str(step.task_id), step.position, tool.name, input])[:32]


def context(step: Step) -> dict[str, Json]:
    """Every event about a step repeats this, so that one search finds them all."""
    return {"step": step.position, "input": step.input}


def save(step: Step) -> None:
    # A step that the hot path made has no `created_at` in memory.
    fields = [f.name for f in Step._meta.fields if f.name not in ("id", "created_at")]
    step.save(update_fields=fields if step.pk else None)


def succeed(task: Task, step: Step, output: Json, **details: Json) -> None:
    step.output, step.error_kind, step.error = output, "", ""
    _finish(task, step, StepStatus.SUCCEEDED, details | {"output": output})


def fail(task: Task, step: Step, kind: str, message: str) -> None:
    step.error_kind, step.error = kind, f"{kind}: {message}"
    _finish(task, step, StepStatus.FAILED, {"error": step.error})


def _finish(task: Task, step: Step, status: StepStatus, body: dict[str, Json]) -> None:
    step.status, step.in_doubt, step.finished_at = status, False, Now()
    save(step)
    events.record(task, f"step.{status}", context(step) | body, tool=step.tool)
