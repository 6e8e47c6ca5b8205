"""Sets up OpenTelemetry's SDK, which reads the endpoint, the headers and the rest for itself."""

import os
import sys

import requests
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from agentops.tasks import trace_settings
from agentops.tasks.trace_settings import Exporter

DEFAULT_SERVICE_NAME = "agentops"
TIMEOUT_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "OTEL_EXPORTER_OTLP_TIMEOUT")
# A job that takes a minute counts as stuck.
DEFAULT_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS = 10, 20
# The gateway's own library makes spans too, in which it quotes the errors of MCP servers.
MCP_SCOPE = "mcp-python-sdk"


class ToolSpanProcessor(BatchSpanProcessor):
    """Sends spans from a thread of its own, and drops them if its queue is full."""

    def on_end(self, span: ReadableSpan) -> None:
        scope = span.instrumentation_scope
        if scope and scope.name == MCP_SCOPE:
            span = _without_error_texts(span)
        super().on_end(span)


def new_exporter(session: requests.Session | None = None) -> SpanExporter:
    """Return the exporter that the variables ask for."""
    if trace_settings.current().exporter == Exporter.CONSOLE:
        return ConsoleSpanExporter(out=sys.stdout)
    # Python's SDK reads this variable as seconds, and all others as milliseconds.
    given = [os.environ.get(name) for name in TIMEOUT_VARIABLES]
    timeout = float(next(filter(None, given), DEFAULT_TIMEOUT_SECONDS))
    return OTLPSpanExporter(session=session, timeout=min(timeout, MAX_TIMEOUT_SECONDS))


def resource() -> Resource:
    """Return what every span says of this service."""
    given = Resource.create()
    if str(given.attributes.get(SERVICE_NAME)).startswith("unknown_service"):
        return given.merge(Resource({SERVICE_NAME: DEFAULT_SERVICE_NAME}))
    return given


def send_spans_of_tools() -> None:
    """Have a worker send the spans that tools make, unless an app has set a provider of its own."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(provider_for_tools())


def provider_for_tools() -> TracerProvider:
    """Return a provider that sends its spans to where those of tasks go."""
    provider = TracerProvider(resource=resource())
    provider.add_span_processor(ToolSpanProcessor(new_exporter()))
    return provider


def _without_error_texts(span: ReadableSpan) -> ReadableSpan:
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        span.attributes,
        kind=span.kind,
        status=trace.Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
