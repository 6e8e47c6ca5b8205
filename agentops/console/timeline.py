"""The timeline on a task's page: its steps in order, their approvals, and any takeovers."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby

from agentops.agents.definition import Agent
from agentops.sdk import registry
from agentops.sdk.replies import Reply
from agentops.tasks import call_descriptions, model_usage
from agentops.tasks.call_states import CallDescription
from agentops.tasks.models import Outcome, Step, Task, load_steps
from agentops.tasks.models.large_values import LARGE_VALUE_BYTES
from approvals.models import Approval
from audit.models import Event

LONG_WAIT = timedelta(minutes=1)
# When a stretch of polling is folded, this many steps stay visible at each end.
STEPS_LEFT_UNFOLDED = 2
# The steps of one page share this. A value that is larger than its step's share gets a link.
VALUE_BYTES_PER_PAGE = 400_000


@dataclass(frozen=True)
class Entry:
    """One line of the timeline: a step, a takeover by another worker, or a fold of many steps."""

    at: datetime
    step: Step | None = None
    approvals: list[Approval] | None = None
    # Set for the last step of a call that has an effect.
    call: CallDescription | None = None
    takeover: Event | None = None
    folded: "list[Entry] | None" = None

    @property
    def waited(self) -> timedelta | None:
        """How long a fold lasted, or how long a step waited, if that was long."""
        if self.folded:
            return self.folded[-1].at - self.at
        if not (self.step and self.step.finished_at):
            return None
        idle = self.step.finished_at - self.step.created_at - self.step.duration
        return idle if idle >= LONG_WAIT else None

    @cached_property
    def reply(self) -> Reply | None:
        """What the model said, if this step asked one."""
        return model_usage.reply_of(self.step) if self.step else None

    @property
    def draft(self) -> str:
        """What its model has written so far, if it is still writing."""
        attempts = self.step.attempts.all() if self.step and self.step.asks_a_model else []
        return next((each.draft for each in attempts if each.outcome == Outcome.RUNNING), "")


def load(step_ids: list[int]) -> list[Step]:
    """Return these steps, oldest first, without the values that are too large for the page."""
    max_bytes = min(VALUE_BYTES_PER_PAGE // max(len(step_ids), 1), LARGE_VALUE_BYTES)
    return load_steps(Step.objects.filter(pk__in=step_ids).prefetch_related("attempts"), max_bytes)


def build(task: Task, steps: list[Step]) -> list[Entry]:
    """Return the timeline of these steps, which are given oldest first."""
    if not steps:
        return []
    approvals_by_step = defaultdict(list)
    approvals = Approval.objects.filter(task=task.pk).prefetch_related("decisions__checker")
    for approval in approvals.order_by("created_at"):
        approvals_by_step[approval.step_subject.step].append(approval)
    calls = calls_by_last_step(steps)
    entries = [
        Entry(step.created_at, step, approvals_by_step[step.position], calls.get(step.pk))
        for step in steps
    ]
    takeovers = Event.objects.filter(task=task.pk, action="task.taken_over", at__gte=entries[0].at)
    entries += [Entry(event.at, takeover=event) for event in takeovers]
    return _fold_polling(sorted(entries, key=lambda entry: entry.at))


def calls_by_last_step(steps: list[Step]) -> dict[int, CallDescription]:
    """Describe each call with an effect that ends with one of these steps, by that step's id."""
    effects = {(s.task_id, s.position): s for s in steps if s.effect != "read" and not s.undoes_id}
    calls = call_descriptions.of_steps(effects)
    return {
        step.pk: calls[key]
        for key, step in effects.items()
        if key in calls and calls[key].step == step.position
    }


def agent_prompt(task: Task) -> str | None:
    """Return what an agent was asked to do, or None if the task is not an agent's."""
    is_agent = isinstance(registry.workflows.get(task.workflow), Agent)
    return task.input.get("prompt") if is_agent and not task.line_number else None


def _fold_polling(entries: list[Entry]) -> list[Entry]:
    """Replace the middle of each long stretch of reading and sleeping with one entry."""
    shown = []
    for is_plain_read, group in groupby(entries, _is_plain_read):
        stretch = list(group)
        middle = stretch[STEPS_LEFT_UNFOLDED:-STEPS_LEFT_UNFOLDED]
        sleeps = [entry for entry in middle if entry.step and entry.step.tool == "run.sleep"]
        if is_plain_read and len(sleeps) > 1:
            stretch[STEPS_LEFT_UNFOLDED:-STEPS_LEFT_UNFOLDED] = [Entry(middle[0].at, folded=middle)]
        shown += stretch
    return shown


def _is_plain_read(entry: Entry) -> bool:
    step = entry.step
    if step is None or entry.approvals:
        return False
    return step.succeeded and step.effect == "read" and not step.asks_a_model
