"""Makes a span from each event that ends something.

    task                  from its submission to its final state
      step                from its first row to its checkpoint, with its waits and retries
        approval          from the request to its decision
        attempt           one call of the tool, or one request to a model
        task              a child, or a line of a batch

Each of these is ended by exactly one event, so each is made once. Names and times come from the
rows of tasks, steps and attempts. Whatever a user, a model or a tool wrote comes from `content`.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from importlib import metadata
from uuid import UUID

from django.db import DatabaseError, InterfaceError
from django.db.models import Prefetch, Q, TextField
from django.db.models.functions import Cast
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event as SpanEvent
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode

from agentops.agents.definition import Agent
from agentops.page_urls import page_url
from agentops.sdk import registry
from agentops.tasks import trace_context
from agentops.tasks.models import FINAL, Attempt, Outcome, State, Step, StepKind, Task
from agentops.tracing import content, model_calls
from agentops.tracing.content import Attributes
from approvals.models import Status as ApprovalStatus
from audit.models import Event

logger = logging.getLogger(__name__)

ENDS_TASK = {f"task.{state}" for state in FINAL}
ENDS_STEP = {"step.succeeded", "step.failed", "step.simulated"}
ENDS_ATTEMPT = {f"attempt.{outcome}" for outcome in Outcome if outcome != Outcome.RUNNING}
ENDS_APPROVAL = {f"approval.{each}" for each in ApprovalStatus if each != ApprovalStatus.PENDING}
ENDS_SOMETHING = ENDS_TASK | ENDS_STEP | ENDS_ATTEMPT | ENDS_APPROVAL
OPENS_APPROVAL = {"approval.requested", "approval.revised", "approval.edited"}
# The events that a task's span lists, each with those fields of its body that the engine chose.
TASK_EVENTS = {
    "task.started": (),
    "task.waiting": ("waiting_for",),
    "task.taken_over": ("from", "by"),
    "task.paused": (),
    "task.resumed": (),
    "task.cancel_requested": (),
    "task.rolling_back": (),
}
# The SDK's own default. The latest are kept.
MAX_SPAN_EVENTS = 128
# The kinds of step that call no tool.
WITHOUT_TOOL = (StepKind.RUN, StepKind.LAST_GOOD, StepKind.ESCALATION)
SCOPE = InstrumentationScope("agentops", metadata.version("agentops-console"))
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass
class Span:
    """A span that has ended, before it is put into the SDK's form."""

    name: str
    context: SpanContext
    parent: SpanContext | None
    start: datetime
    attributes: Attributes
    kind: SpanKind = SpanKind.INTERNAL
    # The class of its error, if it has failed.
    error_type: str = ""
    events: Sequence[SpanEvent] = ()
    links: list[Link] = field(default_factory=list)


def ended_by(events: list[Event], resource: Resource) -> list[ReadableSpan]:
    """Return the spans that these events end, of the tasks that are sampled."""
    events = [event for event in events if event.task and event.action in ENDS_SOMETHING]
    tasks = _sampled_tasks(events)
    events = [event for event in events if event.task in tasks]
    steps = _steps_of(events)
    made = []
    for event in events:
        assert event.task
        task, step = tasks[event.task], steps.get((event.task, event.text("step")))
        try:
            made += [_finish(span, task, event, resource) for span in _spans(event, task, step)]
        except (DatabaseError, InterfaceError):
            raise
        except Exception:
            # It must not hold up the events after it.
            logger.exception("No span could be made of the event %s.", event.pk)
    return made


def _sampled_tasks(events: list[Event]) -> dict[UUID, Task]:
    large = ("input", "metadata", "result", "report", "known_secrets")
    tasks = Task.objects.filter(pk__in={event.task for event in events}).defer(*large)
    return {task.pk: task for task in tasks if trace_context.span_context(task).trace_flags.sampled}


def _steps_of(events: list[Event]) -> dict[tuple[UUID, str], Step]:
    """Return the events' steps with their attempts, by task and position."""
    keys = {(event.task, event.text("step")) for event in events if event.text("step").isdecimal()}
    if not keys:
        return {}
    wanted = Q(*(Q(task=task, position=position) for task, position in keys), _connector=Q.OR)
    attempts = Attempt.objects.only("step", "number", "worker", "started_at")
    steps = Step.objects.filter(wanted).defer("input", "output", "reasoning", "evidence")
    found = steps.prefetch_related(Prefetch("attempts", attempts))
    return {(step.task_id, str(step.position)): step for step in found}


def _spans(event: Event, task: Task, step: Step | None) -> Iterator[Span]:
    if event.action in ENDS_TASK:
        yield _task_span(task)
    if step is None:  # Also if the task's checkpoints have been pruned.
        return
    if event.action in ENDS_APPROVAL:
        yield _approval_span(event, task, step)
    if event.action in ENDS_ATTEMPT:
        yield _attempt_span(event, task, step)
    # An attempt that finishes its step gives its event and the checkpoint the very same time.
    is_last_attempt = event.action in ENDS_ATTEMPT and step.finished_at == event.at
    if event.action in ENDS_STEP or is_last_attempt:
        yield _step_span(event, task, step)


def _task_span(task: Task) -> Span:
    attributes: Attributes = {
        "agentops.task.state": task.state,
        "agentops.task.degraded": bool(task.degraded),
        "agentops.task.parent": str(task.parent_id or ""),
        "agentops.task.line": task.line_number,
        "agentops.task.rerun_of": str(task.rerun_of_id or ""),
        "agentops.task.dry_run_of": str(task.dry_run_of_id or ""),
        "agentops.task.continues": str(task.continues_id or ""),
        "agentops.task.continued_as": str(task.continued_as_id or ""),
        "agentops.url": page_url("task", task.pk),
    }
    name = f"task {task.tool or task.workflow}"
    if isinstance(registry.workflows.get(task.workflow), Agent) and not task.line_number:
        name = f"invoke_agent {task.workflow}"
        attributes |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": task.workflow}
    context, parent = trace_context.span_context(task), trace_context.parse(task.traceparent)
    span = Span(name, context, parent, task.created_at, attributes, SpanKind.CONSUMER)
    span.events = _span_events(task)
    if task.state in (State.FAILED, State.ROLLED_BACK):
        span.error_type = task.state
    for earlier_id in filter(None, [task.copied_from_id, task.continues_id]):
        earlier = Task.objects.only("traceparent").get(pk=earlier_id)
        span.links.append(Link(trace_context.span_context(earlier)))
    return span


def _span_events(task: Task) -> list[SpanEvent]:
    events = Event.objects.filter(task=task.pk, action__in=TASK_EVENTS).only("action", "at", "body")
    return [
        SpanEvent(
            event.action,
            {name: event.text(name) for name in TASK_EVENTS[event.action]},
            _nanoseconds(event.at),
        )
        for event in reversed(list(events.order_by("-pk")[:MAX_SPAN_EVENTS]))
    ]


def _step_span(event: Event, task: Task, step: Step) -> Span:
    attributes: Attributes = {
        "agentops.step.position": step.position,
        "agentops.step.kind": step.kind,
        "agentops.step.effect": step.effect,
        "agentops.step.status": step.status,
        "agentops.step.attempts": step.tries,
        "agentops.step.simulated": step.is_simulated or None,
    }
    name = step.tool
    if step.kind in (StepKind.LAST_GOOD, StepKind.ESCALATION):
        name = f"{step.kind} {step.tool}"
    if not (step.asks_a_model or step.kind in WITHOUT_TOOL):
        name = f"execute_tool {step.tool}"
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": step.tool}
        attributes |= content.of_tool_call(event)
    context = trace_context.span_context(task, step.position)
    span = Span(name, context, trace_context.span_context(task), step.created_at, attributes)
    span.error_type = "" if step.succeeded else step.error_kind
    return span


def _attempt_span(event: Event, task: Task, step: Step) -> Span:
    (attempt,) = (each for each in step.attempts.all() if each.number == event.body["attempt"])
    outcome = event.action.removeprefix("attempt.")
    span = Span(
        f"attempt {step.tool}",
        trace_context.span_context(task, step.position, attempt.number),
        trace_context.span_context(task, step.position),
        attempt.started_at,
        {
            "agentops.step.position": step.position,
            "agentops.attempt.number": attempt.number,
            "agentops.attempt.outcome": outcome,
            "agentops.attempt.worker": attempt.worker,
        },
    )
    if outcome != Outcome.SUCCEEDED:
        # A stored error begins with the name of its class.
        error_class = event.text("error").partition(":")[0]
        span.error_type = error_class if error_class.isidentifier() else outcome
    if step.asks_a_model:
        call = model_calls.describe(task, step, has_reply=outcome == Outcome.SUCCEEDED)
        span.name, span.kind = call.name, SpanKind.CLIENT
        span.attributes |= call.attributes
    return span


def _approval_span(event: Event, task: Task, step: Step) -> Span:
    id = event.text("approval")
    attributes: Attributes = {
        "agentops.step.position": step.position,
        "agentops.approval.id": id,
        "agentops.approval.kind": event.text("kind"),
        "agentops.approval.status": event.action.removeprefix("approval."),
        "agentops.url": page_url("approval", id),
    }
    # A request can be recalled or opened again, and then it has a span for each time.
    context = trace_context.span_context(task, "approval", event.pk)
    parent = trace_context.span_context(task, step.position)
    return Span(f"approval {step.tool}", context, parent, _asked_at(event), attributes)


def _asked_at(closing: Event) -> datetime:
    """Return when the wait began that this event ends. For a recall, that is the approval."""
    earlier = Event.objects.filter(
        task=closing.task, pk__lt=closing.pk, action__in=OPENS_APPROVAL | ENDS_APPROVAL
    ).annotate(stored_body=Cast("body", TextField()))
    # As text, because an event's body may hold what PostgreSQL's JSON types refuse.
    same = earlier.filter(stored_body__contains=f'"approval": "{closing.text("approval")}"')
    asked_at = None
    for action, at in same.order_by("-pk").values_list("action", "at"):
        if action in ENDS_APPROVAL:
            return asked_at or at
        asked_at = at
    return asked_at or closing.at


def _finish(span: Span, task: Task, event: Event, resource: Resource) -> ReadableSpan:
    """Add what every span has, and end it at the time of its event."""
    attributes = span.attributes | {
        "agentops.task.id": str(task.pk),
        "agentops.workflow": task.workflow,
        "agentops.team": task.team,
        "gen_ai.conversation.id": task.conversation,
        "error.type": span.error_type,
    }
    status = Status(StatusCode.ERROR, content.of_error(event)) if span.error_type else Status()
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        resource,
        {name: value for name, value in attributes.items() if value not in (None, "")},
        span.events,
        span.links,
        span.kind,
        status=status,
        # A step that is stored already finished gets its row's time and its event's in one go.
        start_time=_nanoseconds(min(span.start, event.at)),
        end_time=_nanoseconds(event.at),
        instrumentation_scope=SCOPE,
    )


def _nanoseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1) * 1000
