"""Model calls follow the GenAI conventions, and nothing that anyone wrote is sent unasked."""

import json

import pytest
from mcp.shared import _otel as mcp_spans

from agentops import Permanent, tool
from agentops.accounts.callers import THE_SERVER
from agentops.tasks.submit import submit
from agentops.tasks.trace_settings import CONTENT_VARIABLE
from agentops.tracing import content, exporters
from tests.collector import outline
from tests.driving import begin, decide, raising, run, run_through_timers, start_calling
from tests.office import call, pay
from tests.provider import Refuse

CLIENT = 3


@pytest.fixture
def with_content(collector, configure):
    configure(**{CONTENT_VARIABLE: "true"})


def value(span, name):
    return json.loads(span.attributes[f"gen_ai.{name}"])


def test_a_model_call_has_its_model_and_its_tokens(office, collector, send):
    office.troubles["gpt-4o"].append(Refuse(500))
    task = run_through_timers(
        office.start(call("balance"), "Done.", model_settings={"temperature": 0.5})
    )
    assert outline(send()) == [
        "invoke_agent clerk",
        *["  clerk.model", "    chat gpt-4o", "    chat gpt-4o"],
        *["  execute_tool balance", "    attempt balance"],
        *["  clerk.model", "    chat gpt-4o"],
    ]
    refused, asking, answering = collector.named("chat gpt-4o")
    request = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.request.temperature": 0.5,
    }
    assert refused.attributes.items() >= (request | {"error.type": "Transient"}).items()
    assert "gen_ai.usage.input_tokens" not in refused.attributes
    assert asking.attributes.items() >= request.items()
    assert asking.raw.kind == CLIENT
    assert asking.attributes["gen_ai.response.finish_reasons"] == ["tool_call"]
    assert answering.attributes["gen_ai.response.finish_reasons"] == ["stop"]
    for name in ("input_tokens", "output_tokens"):
        used = [span.attributes[f"gen_ai.usage.{name}"] for span in (asking, answering)]
        assert sum(used) == task.report["usage"][name] > 0


def test_no_text_is_sent_unless_asked_for(office, cast, collector, send):
    replies = [pay(to="MARK-payee", text="MARK-thought"), "MARK-answer"]
    task = run(office.start(*replies, instructions="MARK-rules", metadata={"a": "MARK-meta"}))
    decide(cast.reviewer, task, comment="MARK-comment")
    assert run(task).result == "MARK-answer"
    fail = raising(Permanent("MARK-error"))
    run(start_calling(tool(name="get", effect="read")(lambda q: fail()), q="MARK-argument"))
    assert len(send()) == 11
    assert [text for text in (b"MARK", b"Pay Acme", b"receipt") if text in collector.received] == []


def test_the_messages_are_sent_if_asked_for(office, with_content, collector, send):
    run(office.start(call("balance", "Looking.", account="main"), "It has 500."))
    send()
    last = collector.named("chat gpt-4o")[-1]
    asking = {"type": "tool_call", "id": "call_1", "name": "balance"}
    assert value(last, "input.messages") == [
        {"role": "user", "parts": [{"type": "text", "content": "Pay Acme"}]},
        {
            "role": "assistant",
            "parts": [
                {"type": "text", "content": "Looking."},
                asking | {"arguments": {"account": "main"}},
            ],
        },
        {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": "call_1", "response": 500}],
        },
    ]
    answer = [{"type": "text", "content": "It has 500."}]
    assert value(last, "output.messages") == [
        {"role": "assistant", "parts": answer, "finish_reason": "stop"}
    ]
    assert "Pay bills." in value(last, "system_instructions")[0]["content"]
    (step,) = collector.named("execute_tool balance")
    assert value(step, "tool.call.arguments")["account"] == "main"
    assert value(step, "tool.call.result") == 500


def test_even_then_secrets_and_sensitive_tools_stay_out(
    office, cast, with_content, collector, send
):
    @tool(effect="read", redact=["pin"])
    def log_in(user: str) -> dict[str, str]:
        return {"pin": "MARK-pin", "access_token": "MARK-token", "greeting": "hello"}

    @tool(name="records.read", effect="read", sensitive=True)
    def read_record(patient: str) -> str:
        raise Permanent(f"{patient} is MARK-ill")

    replies = [call("log_in", user="ann"), call("records_read", id="call_2", patient="MARK-name")]
    task = run(office.start(*replies, "I used MARK-pin.", tools=[log_in, read_record]))
    decide(cast.reviewer, task)
    assert run(task).state == "completed"
    run(start_calling(read_record, patient="MARK-name"))
    send()
    assert collector.named("attempt records.read")
    assert b"hello" in collector.received
    assert b"MARK" not in collector.received


def test_a_plan_and_a_misspelt_tool_give_no_sensitive_call_away(
    office, cast, with_content, collector, send
):
    @tool(effect="read", sensitive=True)
    def read_record(patient: str) -> str:
        return "MARK-ill"

    plan = {"steps": [{"id": "a", "tool": "read_record", "args": {"patient": "MARK-name"}}]}
    replies = [call("read_recrod", patient="MARK-name"), call("submit_plan", plan=plan), "Done."]
    task = run(office.start(*replies, tools=[read_record], planning=True, review_plan=False))
    decide(cast.reviewer, task)
    assert run(task).state == "completed"
    send()
    assert b"Done." in collector.received
    assert b"MARK" not in collector.received


def test_an_error_has_its_text_if_asked_for(with_content, collector, send):
    fail = raising(Permanent("no such order, password=hunter2"))
    run(start_calling(tool(name="get", effect="read")(lambda: fail())))
    assert send()[0].raw.status.message == "Permanent: no such order, password=[redacted]"


def test_odd_text_is_sent_and_a_large_value_is_named_instead(with_content, collector, send):
    odd = "\x00 \ud800 北京"
    get = tool(name="get", effect="read")(lambda q: "x" * content.MAX_ATTRIBUTE_CHARS)
    run(begin(lambda run: get(odd)))
    _, step, _ = send()
    assert value(step, "tool.call.arguments") == {"q": odd}
    assert "gen_ai.tool.call.result" not in step.attributes
    assert step.attributes["agentops.too_large"] == ["gen_ai.tool.call.result"]


def test_a_long_conversation_keeps_its_latest_messages(office, with_content, collector, send):
    office.start(call("balance"), "Done.")
    run(submit(THE_SERVER, "clerk", {"prompt": "x" * content.MAX_ATTRIBUTE_CHARS}))
    send()
    last = collector.named("chat gpt-4o")[-1]
    assert [message["role"] for message in value(last, "input.messages")] == ["assistant", "tool"]
    assert last.attributes["agentops.too_large"] == ["gen_ai.input.messages"]


def test_the_spans_of_the_mcp_library_lose_the_texts_of_errors(collector, monkeypatch):
    provider = exporters.provider_for_tools()
    tracer = provider.get_tracer(mcp_spans._tracer._instrumenting_module_name)
    monkeypatch.setattr(mcp_spans, "_tracer", tracer)
    with pytest.raises(OSError, match="MARK"), mcp_spans.send_span("tools/call", {"name": "pay"}):
        raise OSError("no account MARK-123")
    provider.shutdown()
    (span,) = collector.spans
    assert span.raw.status.code == span.raw.status.STATUS_CODE_ERROR
    assert b"MARK" not in collector.received
