"""The tokens and money that a task has spent on models."""

from collections.abc import Iterable

from django.db.models import Prefetch

from agentops.sdk.replies import MODEL_LABEL, Reply, Usage
from agentops.sdk.values import Codec
from agentops.tasks.models import Step, StepStatus, Task

_reply_codec, _usage_codec = Codec(Reply), Codec(Usage)
MODEL_STEPS = Step.objects.filter(label=MODEL_LABEL, status=StepStatus.SUCCEEDED)


def reply_of(step: Step) -> Reply | None:
    """Return the model's reply, if the step has asked a model and got one."""
    return _reply_codec.decode(step.output) if step.asks_a_model and step.succeeded else None


def total_for_steps(steps: Iterable[Step]) -> Usage | None:
    """Return what the steps have spent, or None if no model has replied.

    A step without tries was carried over from an earlier run, and cost nothing.
    """
    spent = [reply.usage for step in steps if step.tries and (reply := reply_of(step))]
    return sum(spent, Usage()) if spent else None


def total_for_task(task: Task) -> Usage | None:
    """Return what the task has spent, or None if no model has replied."""
    if task.report:
        return _usage_codec.decode(task.report["usage"]) if task.report["usage"] else None
    return total_for_steps(
        task.replies if hasattr(task, "replies") else MODEL_STEPS.filter(task=task)
    )


def prefetch_model_steps() -> "Prefetch[str]":
    """Return a prefetch for a list of tasks, so that `total_for_task` needs no query."""
    return Prefetch("steps", MODEL_STEPS.filter(task__finished_at=None), to_attr="replies")
