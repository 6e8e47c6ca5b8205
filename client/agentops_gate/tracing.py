"""Joins this process's spans to a task's trace, if the process uses OpenTelemetry."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


def headers() -> dict[str, str]:
    """Return the headers that make a new task's trace a part of the current one."""
    found: dict[str, str] = {}
    if _is_in_use():
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(found)
    return found


@contextmanager
def under(traceparent: str) -> Iterator[None]:
    """Make the spans that begin in this block children of that one."""
    if not (traceparent and _is_in_use()):
        yield
        return
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    token = context.attach(TraceContextTextMapPropagator().extract({"traceparent": traceparent}))
    try:
        yield
    finally:
        context.detach(token)


def _is_in_use() -> bool:
    # It is no dependency of this package, and a process that has not imported it has no spans.
    return "opentelemetry.trace" in sys.modules
