"""Sets up OpenTelemetry's SDK, which reads the endpoint, the headers and the rest for itself."""

import sys

import requests
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from agentops.tasks import trace_settings
from agentops.tasks.trace_settings import Exporter

DEFAULT_SERVICE_NAME = "agentops"


def new_exporter(session: requests.Session | None = None) -> SpanExporter:
    """Return the exporter that the variables ask for."""
    if trace_settings.current().exporter == Exporter.CONSOLE:
        return ConsoleSpanExporter(out=sys.stdout)
    return OTLPSpanExporter(session=session)


def resource() -> Resource:
    """Return what every span says of this service."""
    given = Resource.create()
    if str(given.attributes.get(SERVICE_NAME)).startswith("unknown_service"):
        return given.merge(Resource({SERVICE_NAME: DEFAULT_SERVICE_NAME}))
    return given


def send_spans_of_tools() -> None:
    """Have a worker send the spans that tools make, unless an app has set a provider of its own."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        provider = TracerProvider(resource=resource())
        # It sends from a thread of its own, and drops spans if its queue is full.
        provider.add_span_processor(BatchSpanProcessor(new_exporter()))
        trace.set_tracer_provider(provider)
