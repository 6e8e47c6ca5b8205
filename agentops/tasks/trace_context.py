"""Names the spans of a task, so that any process can refer to one without storing or asking.

A span's id is a digest of the task's id, the step's position and the attempt's number. The trace's
id is a digest of the task's id too, unless `Task.traceparent` puts the task into another trace.
`agentops.tracing` makes the spans themselves, once they have ended.

OpenTelemetry is imported inside the functions, so that it costs nothing while tracing is off.
"""

import hashlib
from functools import cache
from typing import TYPE_CHECKING

from agentops.tasks import trace_settings
from agentops.tasks.models import Task

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.sampling import Sampler
    from opentelemetry.trace import SpanContext

SPAN_ID_BYTES, TRACE_ID_BYTES = 8, 16


def traceparent(task: Task, position: int | None = None, attempt: int | None = None) -> str:
    """Return the W3C `traceparent` of an attempt's span, or "" if tracing is off.

    Without `attempt` it is that of the step, and without `position` that of the task. It reads
    only the task's `id` and `traceparent`.
    """
    if not trace_settings.current().is_on:
        return ""
    return _as_header(span_context(task, *(n for n in (position, attempt) if n is not None)))


def accepted(header: str) -> str:
    """Return what to store of a request's `traceparent`. A bad one is ignored, as the W3C says."""
    if not (header and trace_settings.current().is_on):
        return ""
    parent = parse(header)
    return _as_header(parent) if parent else ""


def for_relative(relative: Task, source: Task) -> str:
    """Return the `traceparent` of a new child, batch line, rerun or dry run of `source`."""
    if not (trace_settings.current().is_on and relative.parent_id):
        return ""
    if relative.rerun_of_id and relative.parent:
        # Its parent may be a rerun too, which has only copied the step that started this task.
        return traceparent(relative.parent)
    return traceparent(source, relative.spawned_at)


def make_current(header: str) -> None:
    """Put the spans that start in this context under that one. This lasts as the context does."""
    from opentelemetry import context, trace

    if parent := parse(header):
        context.attach(trace.set_span_in_context(trace.NonRecordingSpan(parent)))


def span_context(task: Task, *path: object) -> "SpanContext":
    """Return the ids of the task's span, or with a `path`, of a span under it."""
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.sdk.trace.sampling import Decision

    parent = parse(task.traceparent)
    # Not the task's id itself: a sampler needs random bits where a UUID has fixed ones.
    trace_id = parent.trace_id if parent else _id_from(TRACE_ID_BYTES, "trace", task.pk)
    context = Context()
    if parent:
        context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
    # The standard samplers go by the trace's id and the parent's flag, so all processes agree.
    decision = _sampler().should_sample(context, trace_id, "task").decision
    is_sampled = decision == Decision.RECORD_AND_SAMPLE
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if is_sampled else trace.TraceFlags.DEFAULT)
    span_id = _id_from(SPAN_ID_BYTES, "span", task.pk, *path)
    return trace.SpanContext(trace_id, span_id, is_remote=False, trace_flags=flags)


def parse(header: str) -> "SpanContext | None":
    """Return the span that a `traceparent` names, or None if it is not valid."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    context = TraceContextTextMapPropagator().extract({"traceparent": header})
    found = trace.get_current_span(context).get_span_context()
    return found if found.is_valid else None


def _as_header(span: "SpanContext") -> str:
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags.sampled:02x}"


def _id_from(size: int, *parts: object) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(map(str, parts)).encode()).digest()[:size])


@cache
def _sampler() -> "Sampler":
    from opentelemetry.sdk.trace import TracerProvider

    # Only a provider reads OTEL_TRACES_SAMPLER.
    return TracerProvider(shutdown_on_exit=False).sampler
