"""A task's steps in order, with their approvals and the takeovers between them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from agentops.agents.definition import Agent
from agentops.sdk import registry
from agentops.sdk.replies import Reply
from agentops.tasks import usage
from agentops.tasks.models import Step, Task
from approvals.models import Approval
from audit.models import Event


@dataclass(frozen=True)
class Entry:
    at: datetime
    step: Step | None = None
    approvals: list[Approval] | None = None
    takeover: Event | None = None

    @cached_property
    def reply(self) -> Reply | None:
        return usage.reply_of(self.step) if self.step else None


def entries(task: Task, steps: list[Step]) -> list[Entry]:
    if not steps:
        return []
    asked = defaultdict(list)
    approvals = Approval.objects.filter(task=task.pk).prefetch_related("decisions__checker")
    for approval in approvals.order_by("created_at"):
        asked[approval.subject["step"]].append(approval)
    found = [Entry(step.created_at, step, asked[step.position]) for step in steps]
    takeovers = Event.objects.filter(task=task.pk, action="task.taken_over", at__gte=found[0].at)
    found += [Entry(event.at, takeover=event) for event in takeovers]
    return sorted(found, key=lambda entry: entry.at)


def prompt_of(task: Task) -> str | None:
    """What an agent's task was asked to do."""
    is_agents = isinstance(registry.workflows.get(task.workflow), Agent)
    return task.input.get("prompt") if is_agents else None
