import re

import pytest
from django.core.management import call_command

from agentops import tool
from agentops.agents.mcp_gateway import upstream_tools
from agentops.tasks.models import Task
from tests.driving import beating, set_policy
from tests.gateway.conftest import about, content, listed

LONG = "get_the_outstanding_balance_of_a_customer_in_their_own_currency"
ODD_TOOLS = [
    {"name": "odd"},
    {"name": "odd", "inputSchema": {}},
    {"name": "odd", "inputSchema": {"type": "array"}},
    listed("odd", required="id"),
    listed("odd", properties={"id": "string"}),
    listed("odd", properties={"id": {"$ref": "#/$defs/missing"}}),
]


def test_arguments_reach_the_server_as_they_were_sent(agent, server):
    properties = {"name": {"pattern": r"^\p{L}+$"}, "amount": {"multipleOf": 0.01}}
    server.tools = [listed("note", properties=properties)]
    agent.call("crm__note", name="Zoë", amount=19.99, memo=None)
    assert server.calls[0][2] == {"name": "Zoë", "amount": 19.99, "memo": None}


@pytest.mark.parametrize("odd", ODD_TOOLS)
def test_only_the_odd_tool_is_left_out_and_it_is_named(agent, server, odd):
    server.tools = [odd, listed("note")]
    assert list(agent.tools()) == ["crm__note", "agentops_status"]
    assert about(agent.call("crm__note"))["status"] == "succeeded"
    (warning,) = [text for is_ok, text in upstream_tools.check_servers() if not is_ok]
    assert "'odd' of crm is left out" in warning


def test_doctor_names_a_tool_that_is_left_out_and_one_that_is_renamed(server, capsys):
    server.tools = [ODD_TOOLS[0], listed(LONG)]
    beating()
    call_command("doctor")
    printed = capsys.readouterr().out
    assert "The tool 'odd' of crm is left out: inputSchema" in printed
    assert f"Clients see crm__{LONG} as crm__get_the" in printed


def test_an_odd_output_schema_costs_no_tool(agent, server):
    server.tools = [listed("note") | {"outputSchema": {"type": "array"}}]
    assert "crm__note" in agent.tools()


def test_a_second_tool_of_the_same_name_is_named(server):
    server.tools = [listed("a_b"), listed("a b")]
    assert "'a b' of crm is left out" in list(upstream_tools.check_servers())[1][1]


def test_every_offered_name_suits_providers_and_reaches_its_own_tool(agent, server):
    names = [f"{LONG}_1", f"{LONG}_2", "users.list", "users_list", "größe"]
    server.tools = [listed(name) for name in names]
    offered = [name for name in agent.tools() if name != "agentops_status"]
    for name in offered:
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
        agent.call(name)
    assert sorted(name for _, name, _ in server.calls) == sorted(names)


def test_a_shortened_name_never_changes():
    expected = "crm__get_the_outstanding_balance_of_a_customer_in_their_69d78aa0"
    assert upstream_tools.offered_name(f"crm__{LONG}") == expected


def test_the_policy_and_the_task_keep_the_long_name(agent, server):
    server.tools = [listed(LONG)]
    set_policy(f"tools: {{crm__{LONG}: {{effect: read}}}}")
    answer = agent.call(upstream_tools.offered_name(f"crm__{LONG}"))
    assert about(answer)["status"] == "succeeded"
    assert Task.objects.get().tool == f"crm__{LONG}"


def test_a_write_under_the_short_name_repeats_one_under_the_long_name(agent, server):
    server.tools = [listed(LONG)]
    agent.call(f"crm__{LONG}")
    assert about(agent.send(upstream_tools.offered_name(f"crm__{LONG}")))["repeat"]


def test_an_apps_tool_gets_a_name_that_suits_providers_too(agent):
    @tool(name="math.double", effect="read", mcp=True)
    def double(number: int) -> int:
        return 2 * number

    (name,) = [name for name in agent.tools() if name.startswith("math_double")]
    assert content(agent.call(name, number=21)) == "42"
