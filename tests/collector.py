"""An OTLP receiver on loopback, and what must be true of any trace that it gets."""

import gzip
import threading
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    service: str
    raw: object

    @property
    def seconds(self):
        return (self.raw.end_time_unix_nano - self.raw.start_time_unix_nano) / 1e9

    @property
    def events(self):
        return [(event.name, plain(event.attributes)) for event in self.raw.events]


def plain(attributes):
    def value_of(value):
        held = getattr(value, value.WhichOneof("value"))
        return list(map(value_of, held.values)) if value.HasField("array_value") else held

    return {each.key: value_of(each.value) for each in attributes}


def spans_in(body):
    for of_service in ExportTraceServiceRequest.FromString(body).resource_spans:
        service = plain(of_service.resource.attributes)["service.name"]
        for span in (span for scope in of_service.scope_spans for span in scope.spans):
            ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
            yield Span(span.name, *ids, plain(span.attributes), service, span)


class Collector:
    def __init__(self):
        self.spans, self.headers, self.received = [], [], b""
        # Returns the status for a request with these spans.
        self.answer = lambda spans: 200

    def __enter__(self):
        collector = self

        class Receiver(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                body = gzip.decompress(body) if self.headers["Content-Encoding"] else body
                spans = list(spans_in(body))
                status = collector.answer(spans) if self.path == "/v1/traces" else 404
                collector.headers.append(self.headers)
                if status == 200:
                    collector.spans += spans
                    collector.received += body
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_): ...

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": address, "no_proxy": "127.0.0.1"}
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def trace_of(self, task_id):
        """The spans of the trace in which this task has any."""
        own = (
            span for span in self.spans if span.attributes.get("agentops.task.id") == str(task_id)
        )
        traces = {span.trace for span in own}
        assert len(traces) <= 1
        return [span for span in self.spans if span.trace in traces]


def outline(spans, root=""):
    """The spans' names, indented under their parents. Every span has to be in it, just once."""

    def lines(parent, depth):
        children = (span for span in spans if span.parent == parent)
        for span in sorted(children, key=lambda span: span.raw.start_time_unix_nano):
            yield "  " * depth + span.name
            yield from lines(span.id, depth + 1)

    assert [id for id, count in Counter(span.id for span in spans).items() if count > 1] == []
    known = {root, *(span.id for span in spans)}
    assert [span.name for span in spans if span.parent not in known] == []
    assert len({span.trace for span in spans}) == 1
    return list(lines(root, 0))
