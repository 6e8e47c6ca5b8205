"""The variables, and what happens while the collector or a clock is in trouble."""

import subprocess
import sys
from contextlib import suppress

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentops import current_step, tool
from agentops.tasks import heartbeats, jobs, pruning, trace_context, trace_settings
from agentops.tasks.models import Task
from agentops.tracing import sending, spans
from audit import sealing
from tests.collector import outline
from tests.driving import (
    Pause,
    Shop,
    advance,
    around_statements,
    begin,
    in_thread,
    run,
    run_all,
    start,
    start_calling,
)

ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}
BUYING = ["task shop", "  execute_tool buy", "    attempt buy"]
DAY = 86400


@pytest.fixture
def buy(db):
    shop = Shop()
    return lambda items="a": run(start(shop.shop, items=items))


def doctor(capsys):
    with suppress(CommandError):  # No worker runs here.
        call_command("doctor")
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("variables", "exporter", "problem"),
    [
        ({}, "none", ""),
        ({"OTEL_SERVICE_NAME": "x", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "none", ""),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, "none", ""),
        (ENDPOINT, "otlp", ""),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:1/t"}, "otlp", ""),
        ({"OTEL_TRACES_EXPORTER": "OTLP"}, "otlp", ""),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, "none", ""),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "True"}, "none", ""),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "false"}, "otlp", ""),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "none", "'grpc', which is not"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "none", "one of: none, otlp, console"),
        (
            ENDPOINT
            | dict(zip(trace_settings.PROTOCOL_VARIABLES, ["http/protobuf", "grpc"], strict=True)),
            "otlp",
            "",
        ),
    ],
)
def test_the_variables(configure, variables, exporter, problem):
    configure(**variables)
    assert trace_settings.current().exporter == exporter
    assert problem in trace_settings.current().problem
    assert bool(trace_settings.current().problem) == bool(problem)


def test_doctor_names_a_protocol_that_is_not_installed(db, configure, capsys):
    configure(**ENDPOINT, OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
    assert "Tracing is off, because OTEL_EXPORTER_OTLP_PROTOCOL is 'grpc'" in doctor(capsys)


def test_the_service_name_and_the_headers_are_sent(configure, collector, send, buy):
    configure(OTEL_SERVICE_NAME="payments", OTEL_EXPORTER_OTLP_HEADERS="x-team=a%20b")
    configure(OTEL_EXPORTER_OTLP_COMPRESSION="gzip")
    buy()
    assert {span.service for span in send()} == {"payments"}
    assert collector.headers[0]["x-team"] == "a b"


def test_the_console_exporter_prints(configure, send, buy, capsys):
    configure(OTEL_TRACES_EXPORTER="console")
    buy()
    assert send() == []
    assert '"name": "execute_tool buy"' in capsys.readouterr().out


def test_with_tracing_off_no_process_imports_opentelemetry():
    code = """
import sys, django
# It imports the SDK's metrics by itself, wherever they are installed.
import redis
before = set(sys.modules)
django.setup()
import agentops.site.asgi, agentops.site.urls, agentops.engine.worker
from agentops.commands.management.commands import clock, doctor, worker
from agentops.tasks import models, trace_context
assert trace_context.traceparent(models.Task(), 1, 1) == trace_context.accepted("00") == ""
added = sys.modules.keys() - before
print([name for name in added if name.startswith(("opentelemetry", "agentops.tracing"))])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout == "[]\n", done.stderr


def test_with_tracing_off_nothing_is_stored_or_handed_on(api, configure):
    get = tool(name="get", effect="read")(lambda: current_step().traceparent)
    assert run(start_calling(get)).result == ""
    header = f"00-{'1' * 32}-{'1' * 16}-01"
    task = api.agent.post("/tasks", {"workflow": "call_get"}, traceparent=header).json()
    assert Task.objects.get(pk=task["id"]).traceparent == ""


def test_tracing_adds_no_query_to_a_task(db, configure, monkeypatch):
    shop, sent = Shop(), []
    around_statements(monkeypatch, lambda database, statement, send: sent.append(1) or send())

    def count(name):
        sent.clear()
        with CaptureQueriesContext(connection) as queries:
            flow = begin(lambda run: run.join([run.spawn(shop.shop, {"items": "a b"})]), name=name)
            assert trace_context.traceparent(run_all(flow)) or name != "on"
        return len(queries), len(sent)

    count("warming")
    off = count("off")
    configure(**ENDPOINT)
    assert count("on") == off


def test_history_from_before_tracing_is_not_sent(collector, buy):
    buy()
    advance(120)
    recent = buy()
    sealing.seal()
    sending.SendSpans()()
    assert outline(collector.spans) == BUYING
    assert collector.trace_of(recent.pk)


def test_a_collector_that_is_away_fails_no_job_and_gets_it_all_later(
    configure, collector, send, buy, capsys, monkeypatch
):
    configure(OTEL_EXPORTER_OTLP_TIMEOUT="0.5")
    collector.answer = lambda spans: 503
    buy()
    sealing.seal()
    job = jobs.Job("send traces", sending.SendSpans())
    assert job.run()
    assert job.run()
    assert len(collector.headers) == 1
    advance(600)
    assert "Spans have been waiting for" in doctor(capsys)

    collector.answer = lambda spans: 200
    later = sending.monotonic() + jobs.MAX_PAUSE_SECONDS
    monkeypatch.setattr(sending, "monotonic", lambda: later)
    configure(OTEL_EXPORTER_OTLP_TIMEOUT="10")
    assert job.run()
    assert outline(send()) == BUYING
    assert "Spans have been waiting" not in doctor(capsys)


def test_work_goes_on_while_the_collector_hangs(collector, send, buy):
    pause = Pause()
    collector.answer = lambda spans: pause() or 200
    buy()
    sending_first = in_thread(send)
    assert pause.reached.wait(60)
    assert buy().state == "completed"
    sealing.seal()
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE state LIKE 'idle in trans%%'")
        assert cursor.fetchone() == (0,)
    pause.end()
    sending_first.result(60)
    assert len(send()) == 6


@pytest.mark.parametrize("status", [400, 413])
def test_a_span_that_is_refused_holds_up_no_other(collector, send, buy, status, caplog):
    collector.answer = lambda spans: status if any(s.name == "task odd" for s in spans) else 200
    buy("a b c")
    run(begin(lambda run: None, name="odd"))
    buy("d")
    assert len({span.id for span in send()}) == len(collector.spans) == 10
    assert caplog.text.count("The collector refuses the spans") == 1


def test_a_server_that_refuses_everything_loses_no_span(collector, send, buy, monkeypatch):
    monkeypatch.setattr(jobs, "MIN_PAUSE_SECONDS", 0)
    collector.answer = lambda spans: 400
    buy("a")
    assert send() == []
    collector.answer = lambda spans: 200
    assert len(send()) == 3


def test_an_event_that_makes_no_span_holds_up_no_other(send, buy, monkeypatch, caplog):
    monkeypatch.setattr(spans, "_attempt_span", lambda *_: 1 / 0)
    buy()
    assert [span.name for span in send()] == ["task shop"]
    assert "No span could be made" in caplog.text


def test_only_one_clock_sends_until_its_heartbeat_ends(send, buy, monkeypatch):
    heartbeats.beat("clock")
    monkeypatch.setattr(heartbeats, "process_name", lambda: "another clock")
    buy()
    assert send() == []
    advance(heartbeats.ALIVE_FOR.total_seconds() + 1)
    assert outline(send()) == BUYING


def test_events_over_a_day_old_are_passed_over_with_a_warning(collector, send, buy, caplog):
    buy()
    advance(DAY + 60)
    recent = buy()
    assert outline(send()) == BUYING
    assert collector.trace_of(recent.pk)
    assert "over a day old" in caplog.text


def test_a_task_that_was_pruned_meanwhile_keeps_its_own_span(send, buy, settings):
    settings.AGENTOPS_CHECKPOINT_DAYS = 0
    buy()
    pruning.prune()
    assert outline(send()) == ["task shop"]
