"""A task's steps in order, with their approvals and the takeovers between them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby

from agentops.agents.definition import Agent
from agentops.sdk import registry
from agentops.sdk.replies import Reply
from agentops.tasks import model_usage
from agentops.tasks.models import Step, Task
from approvals.models import Approval
from audit.models import Event

LONG_WAIT = timedelta(minutes=1)
# Of a stretch of polling, this many steps are shown at each end.
UNFOLDED = 2


@dataclass(frozen=True)
class Entry:
    at: datetime
    step: Step | None = None
    approvals: list[Approval] | None = None
    takeover: Event | None = None
    folded: "list[Entry] | None" = None

    @property
    def waited(self) -> timedelta | None:
        """Between attempts and for people, if that was long."""
        if self.folded:
            return self.folded[-1].at - self.at
        if not (self.step and self.step.finished_at):
            return None
        idle = self.step.finished_at - self.step.created_at - self.step.duration
        return idle if idle >= LONG_WAIT else None

    @cached_property
    def reply(self) -> Reply | None:
        return model_usage.reply_of(self.step) if self.step else None


def entries(task: Task, steps: list[Step]) -> list[Entry]:
    if not steps:
        return []
    asked = defaultdict(list)
    approvals = Approval.objects.filter(task=task.pk).prefetch_related("decisions__checker")
    for approval in approvals.order_by("created_at"):
        asked[approval.step_subject.step].append(approval)
    found = [Entry(step.created_at, step, asked[step.position]) for step in steps]
    takeovers = Event.objects.filter(task=task.pk, action="task.taken_over", at__gte=found[0].at)
    found += [Entry(event.at, takeover=event) for event in takeovers]
    return sorted(found, key=lambda entry: entry.at)


def folded(entries: list[Entry]) -> list[Entry]:
    found = []
    for is_quiet, stretch in groupby(entries, _is_quiet):
        own = list(stretch)
        middle = own[UNFOLDED:-UNFOLDED]
        if is_quiet and sum(bool(e.step and e.step.tool == "run.sleep") for e in middle) > 1:
            own[UNFOLDED:-UNFOLDED] = [Entry(middle[0].at, folded=middle)]
        found += own
    return found


def _is_quiet(entry: Entry) -> bool:
    step = entry.step
    is_plain_read = step and step.succeeded and step.effect == "read" and not step.asks_a_model
    return bool(is_plain_read and not entry.approvals)


def prompt_of(task: Task) -> str | None:
    """What an agent's task was asked to do."""
    is_agents = isinstance(registry.workflows.get(task.workflow), Agent)
    return task.input.get("prompt") if is_agents else None
