"""The last good result of a read, for when the tool and its fallbacks all fail."""

from datetime import timedelta
from typing import Any

from agentops.engine import steps
from agentops.engine.turn import Turn
from agentops.guards.loops import fingerprint
from agentops.sdk.durations import spoken
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.tasks.models import LastGood, Step, Task
from audit.now import Now, now


def keep(task: Task, tool: Tool[..., Any], step: Step) -> None:
    # Dated by the step, because a replay may pass here again much later.
    at = Step.objects.values_list("finished_at", flat=True).get(pk=step.pk)
    if at and step.tool == tool.name:
        key, expires_at = _key(task, tool, step.input), at + timedelta(seconds=tool.last_good)
        fields = {"output": step.output, "at": at, "expires_at": expires_at}
        LastGood.objects.get_or_create(key=key, defaults=fields)
        LastGood.objects.filter(key=key, at__lt=at).update(**fields)


def find(task: Task, tool: Tool[..., Any], input: Json) -> LastGood | None:
    if not tool.last_good:
        return None
    fresh = LastGood.objects.filter(at__gte=Now() - timedelta(seconds=tool.last_good))
    return fresh.filter(key=_key(task, tool, input)).first()


def use(turn: Turn, step: Step, found: LastGood) -> None:
    with turn.advancing() as task:
        step.note = f"Its last good result was used, {spoken(now() - found.at)} old."
        steps.succeed(task, step, found.output, as_of=found.at.isoformat())


def _key(task: Task, tool: Tool[..., Any], input: Json) -> str:
    # A tool can read the metadata, so one customer's result must not answer for another's.
    # And only its author knows whether a `timestamp` is what the read is about.
    call = fingerprint(tool, input) if "volatile" in tool.options else [tool.name, input]
    return digest([call, task.metadata])
