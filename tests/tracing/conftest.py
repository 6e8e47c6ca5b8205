import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from agentops.tasks import trace_context, trace_settings
from agentops.tracing import exporters, sending
from audit import sealing
from tests.collector import Collector


@pytest.fixture
def configure(monkeypatch):
    """Sets variables as if the process had been started with them."""

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        trace_settings.current.cache_clear()
        trace_context._sampler.cache_clear()

    set_variables()
    yield set_variables
    set_variables()


@pytest.fixture
def collector(configure):
    with Collector() as collector:
        configure(**collector.environment)
        yield collector


@pytest.fixture
def send(db, collector, monkeypatch):
    """Does what a newly started clock would, and returns all that the collector has."""
    monkeypatch.setattr(sending, "MAX_RUN_SECONDS", 60)

    def seal_and_send():
        sealing.seal()
        sending.SendSpans()()
        return collector.spans

    # Tracing is on from here, however far a test then moves the time.
    seal_and_send()
    return seal_and_send


@pytest.fixture
def tracer(collector):
    """An app's own tracer. The process's provider can be set only once, so it has another."""
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporters.new_exporter()))
    return provider.get_tracer("app")
