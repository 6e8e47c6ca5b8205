"""The tokens and money that a task has spent on models."""

from collections.abc import Iterable

from django.db.models import Prefetch

from agentops.sdk.replies import MODEL_LABEL, Reply, Usage
from agentops.sdk.values import Codec
from agentops.tasks.models import Step, StepStatus, Task

_reply, _usage = Codec(Reply), Codec(Usage)
ANSWERED = Step.objects.filter(label=MODEL_LABEL, status=StepStatus.SUCCEEDED)


def reply_of(step: Step) -> Reply | None:
    return _reply.decode(step.output) if step.asks_a_model and step.succeeded else None


def total_for_steps(steps: Iterable[Step]) -> Usage | None:
    """None if no model has replied. A step without tries was carried over, and cost nothing."""
    spent = [reply.usage for step in steps if step.tries and (reply := reply_of(step))]
    return sum(spent, Usage()) if spent else None


def total_for_task(task: Task) -> Usage | None:
    if task.report:
        return _usage.decode(task.report["usage"]) if task.report["usage"] else None
    return total_for_steps(task.replies if hasattr(task, "replies") else ANSWERED.filter(task=task))


def prefetch_model_steps() -> "Prefetch[str]":
    """Spares `of_task` its query."""
    return Prefetch("steps", ANSWERED.filter(task__finished_at=None), to_attr="replies")
