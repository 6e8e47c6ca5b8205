import asyncio

import pytest

from agentops.accounts.models import Token
from agentops.api import mcp
from agentops.db.connections import connection_scope
from agentops.tasks.models import Task
from tests.driving import decide, run_all
from tests.gateway.conftest import content, structured

in_either_client = pytest.mark.parametrize("seen", [content, structured])


@in_either_client
def test_the_model_learns_that_a_write_was_a_repeat(agent, seen):
    agent.call("crm__note", text="a")
    assert "This is a repeat" in seen(agent.send("crm__note", text="a"))


@in_either_client
def test_the_model_learns_that_it_repeated_a_pending_call(agent, seen):
    agent.call("crm__refund", amount=900)
    assert "there is no second call" in seen(agent.send("crm__refund", amount=900))


@in_either_client
def test_the_model_learns_of_an_edit_and_a_comment(agent, cast, seen):
    answer = agent.call("crm__refund", amount=900)
    decide(cast.reviewer, Task.objects.get(), "edit", args={"amount": 90})
    run_all()
    decide(cast.second_reviewer, Task.objects.get(), comment="Only the shipping")
    run_all()
    told = seen(agent.status(answer))
    assert 'changed the arguments to {"amount": 90}' in told
    assert "Only the shipping" in told


@in_either_client
def test_the_model_learns_how_to_follow_a_pending_call(agent, seen):
    assert "Call agentops_status" in seen(agent.call("crm__refund", amount=900))


@in_either_client
def test_the_model_learns_why_a_call_was_rejected(agent, cast, seen):
    answer = agent.call("crm__refund", amount=900)
    decide(cast.reviewer, Task.objects.get(), "reject", comment="Already refunded")
    run_all()
    assert "Already refunded" in seen(agent.status(answer))


def test_a_result_without_remarks_is_passed_on_unchanged(agent, server):
    answer = agent.call("crm__note")
    assert {key: answer[key] for key in server.result} == server.result


def test_remarks_keep_the_servers_own_fields(agent):
    agent.call("crm__note")
    assert agent.send("crm__note")["structuredContent"]["n"] == 1


def test_remarks_do_not_hide_a_result_that_has_only_content(agent, server):
    del server.result["structuredContent"]
    agent.call("crm__note")
    assert "structuredContent" not in agent.send("crm__note")


def test_remarks_do_not_hide_a_result_that_is_only_structured(agent, server):
    server.result["content"] = []
    agent.call("crm__note")
    assert '{"n": 1}' in content(agent.send("crm__note"))


def test_no_output_schema_is_offered_that_remarks_would_break(agent, server):
    server.tools[0]["outputSchema"] = {"type": "object", "additionalProperties": False}
    assert "outputSchema" not in agent.tools()["crm__look"]


def test_a_token_that_is_revoked_during_the_wait_gets_no_result(agent, monkeypatch):
    answer, wait_for_call = agent.call("crm__note"), mcp._wait_for_call

    @connection_scope()
    def revoke():
        Token.objects.update(expires_at="2000-01-01T00:00Z")

    async def revoking(*arguments):
        found = await wait_for_call(*arguments)
        await asyncio.to_thread(revoke)
        return found

    monkeypatch.setattr(mcp, "_wait_for_call", revoking)
    assert "done" not in content(agent.status(answer))
