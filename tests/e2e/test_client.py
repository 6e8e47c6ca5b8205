"""agentops-gate against a real server, under the real frameworks."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from decimal import Decimal
from typing import Annotated

import httpx
import psutil
import pytest
from agentops_gate import (
    Gate,
    GateError,
    NotDone,
    Refused,
    Undecided,
    Unreachable,
    current_go_ahead,
)
from pydantic import AfterValidator

from tests.driving import raising
from tests.e2e.outside import halted, next_request, printed, snippet, staffed
from tests.installation import Installation
from tests.office import call
from tests.ports import free_port
from tests.provider import Say
from tests.test_docs import blocks
from tests.waiting import until

GUIDE = "docs/building/client.md"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("site")) as site:
        staffed(site.up(), *blocks("docs/building/outside-agents.md", "yaml"))
        site.editor = site.add_user("editor", "reviewer")
        yield site


@pytest.fixture
def gate(site, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    return Gate(site.url, site.agent.token, wait=60)


@pytest.fixture
def model(provider, site):
    """It asks for one refund, and then repeats what it was told of it."""

    def asking_for(amount):
        refund = call("issue_refund", "It was lost.", order="A-1", amount=amount)
        provider.answer = lambda heard: Say(f"Told: {heard.news[0]}") if heard.turn else refund
        more = {"CHECKPOINTS_URL": site.home.embedded_database_url()}
        return provider.environment | more | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}

    return asking_for


def status(site, tool):
    (latest, *_) = (t for t in site.agent.every("/tasks") if t["input"]["tool"] == tool)
    return site.agent.get(f"/calls/{latest['id']}")["status"]


def test_async_calls_share_a_connection_that_ends_with_their_loop(site, gate):
    @gate.tool
    async def get_sockets(number: int) -> list[int]:
        own = psutil.Process().net_connections()
        return [each.laddr.port for each in own if each.raddr and each.raddr.port == site.port]

    async def call_twice():
        return await get_sockets(1), await get_sockets(2)

    before = set(asyncio.run(get_sockets.__wrapped__(0)))
    for _ in range(2):
        first, second = (set(ports) - before for ports in asyncio.run(call_twice()))
        assert len(first) == 1
        assert second == first
        assert set(asyncio.run(get_sockets.__wrapped__(0))) <= before


def test_a_key_that_comes_with_other_arguments_is_named_in_the_error(gate):
    @gate.tool(key="parcel-{order}")
    def get_parcel(order: str, carrier: str) -> str:
        return carrier

    get_parcel("A-1", "post")
    with pytest.raises(GateError, match="key 'parcel-A-1' was used for a different request"):
        get_parcel("A-1", "courier")


@pytest.mark.parametrize("page", ["docs/building/outside-agents.md", GUIDE])
def test_the_guides_refund_runs_once_after_its_approval(site, page):
    with snippet(site, page, 0) as first:
        site.staff.decide(next_request(site))
        assert printed(first).count("Refunding") == 1
    with snippet(site, page, 0) as second:
        assert printed(second) == ""


def test_the_guides_loop_makes_its_call_after_a_halt(site):
    large = '"amount": 45}}\ncall = api.post("/calls", json=proposal, headers={"Idempotency-Key": "'
    with ExitStack() as programs:
        with halted(site) as held:
            changes = (large, large.replace("45", "5") + "small-")
            program = programs.enter_context(
                snippet(site, "docs/building/outside-agents.md", 0, changes=changes)
            )
            held()
        assert printed(program).count("Refunding") == 1


def test_a_graph_pauses_its_process_exits_and_another_runs_the_edited_call_once(site, model):
    with snippet(site, GUIDE, 1, "thread-1", "Refund A-1", **model(45)) as first:
        assert "Interrupt(" in (output := printed(first))
    request = next_request(site)
    assert (request["summary"], "Refunding" in output) == ("Refund 45.0 USD for order A-1", False)
    site.editor.decide(request, "edit", args={"amount": 30}, comment="Less the postage")
    site.staff.decide(next_request(site))
    with snippet(site, GUIDE, 1, "thread-1", **model(45)) as second:
        output = printed(second)
    assert output.count("Refunding") == output.count("Refunding 30.0 for A-1") == 1
    assert all(told in output for told in ('"amount": 30', "Less the postage", "refunded"))
    (task,) = site.agent.every("/tasks", conversation="thread-1")
    assert (task["state"], task["input"]["because"]) == ("completed", "It was lost.")


def test_an_openai_run_gets_a_rejection(site, model):
    with snippet(site, GUIDE, 2, **model(45)) as run:
        site.staff.decide(next_request(site), "reject", comment="It was delivered")
        output = printed(run)
    assert output.startswith("Told: The call of issue_refund is rejected.")
    assert ("It was delivered" in output, "Refunding" in output) == (True, False)


def test_the_kill_switch_stops_a_graph_and_an_openai_run(site, model):
    with ExitStack() as programs:
        with halted(site) as held:
            run = programs.enter_context(snippet(site, GUIDE, 2, **model(5)))
            with snippet(site, GUIDE, 1, "thread-2", "Refund A-1", **model(5)) as graph:
                assert "'status': 'held'" in printed(graph)
            until(lambda: len(held()) == 2)
            steps = [site.agent.every(f"/tasks/{task['id']}/steps") for task in held()]
            assert not any(step["attempts"] for each in steps for step in each)
        graph = programs.enter_context(snippet(site, GUIDE, 1, "thread-2", **model(5)))
        assert printed(graph) == printed(run) == "Refunding 5.0 for A-1\nTold: refunded\n"


def test_an_error_that_the_openai_sdk_turns_into_text_is_still_an_error(site, gate):
    from agentops_gate.openai import gated
    from agents import function_tool
    from agents.tool_context import ToolContext

    @function_tool
    def get_order(number: str) -> str:
        raise TimeoutError

    (tool,), arguments = gated(gate, [get_order]), '{"number": "A-1"}'
    context = ToolContext(None, tool_name="get_order", tool_call_id="1", tool_arguments=arguments)
    assert "error occurred" in asyncio.run(tool.on_invoke_tool(context, arguments))
    assert status(site, "get_order") == "failed"
    assert "do not fit" in asyncio.run(tool.on_invoke_tool(context, "{}"))


def test_an_edit_arrives_as_the_annotated_type_and_the_rest_untouched(site, gate):
    connection, lines = object(), ["tea"]

    @gate.tool(name="issue_refund", exclude=["db"])
    def refund(db, order: str, /, amount: Decimal = Decimal(45), **more):
        return db, amount, more["lines"] is lines, current_go_ahead().attempt

    with ThreadPoolExecutor() as pool:
        result = pool.submit(refund, connection, "A-1", lines=lines)
        request = next_request(site)
        assert request["args"] == {"order": "A-1", "amount": "45", "lines": ["tea"]}
        site.editor.decide(request, "edit", args={"amount": "30.10"})
        site.staff.decide(next_request(site))
        assert result.result(60) == (connection, Decimal("30.10"), True, 1)


@pytest.mark.parametrize(("error", "outcome"), [(NotDone, "failed"), (TimeoutError, "unknown")])
def test_a_tools_error_is_reported_and_raised(site, gate, error, outcome):
    @gate.tool
    def issue_refund(amount):
        raise error("the bank says so")

    with pytest.raises(error):
        issue_refund(5)
    assert status(site, "issue_refund") == outcome


@pytest.mark.parametrize(
    "value", ["a\0\ud800", float("nan"), object(), "x" * 3_000_000], ids=range(4)
)
def test_any_result_is_returned_and_its_call_settled(site, gate, value):
    assert gate.tool(name="get_odd")(lambda: value)() is value
    assert status(site, "get_odd") == "succeeded"


def test_a_call_that_nobody_waits_for_is_withdrawn(site, gate):
    gate.wait = 0
    with pytest.raises(Undecided, match="/approvals/"):
        gate.tool(name="wipe")(pytest.fail)("It ran.")
    assert site.staff.every("/approvals", status="pending") == []


def test_a_loop_in_a_conversation_is_refused(gate):
    get_stock = gate.tool(name="get_stock")(lambda: 0)
    with gate.conversation("ticket-9"):
        assert [get_stock(), get_stock()] == [0, 0]
        with pytest.raises(Refused, match="learnt nothing new"):
            get_stock()


def test_without_the_server_the_tool_does_not_run_and_the_error_says_why(site, gate):
    async def never():
        pytest.fail("It ran.")

    nowhere = Gate(f"http://127.0.0.1:{free_port()}", "token")
    with pytest.raises(Unreachable, match=r"did not run.*does not answer at http.*ConnectError"):
        nowhere.tool(name="wipe")(pytest.fail)("It ran.")
    with pytest.raises(Unreachable, match="does not answer"):
        asyncio.run(nowhere.tool(never)())
    with pytest.raises(GateError, match="401: Send a valid token"):
        Gate(site.url, "wrong").tool(name="wipe")(pytest.fail)("It ran.")
    with pytest.raises(GateError, match="argument db cannot be shown"):
        gate.tool(name="get_odd")(lambda db: pytest.fail("It ran."))(object())


def test_an_argument_that_changes_during_the_wait_is_not_sent(site, gate):
    to = ["acme"]
    with ThreadPoolExecutor() as pool:
        result = pool.submit(gate.tool(name="mail")(lambda to: pytest.fail("It ran.")), to)
        request = next_request(site)
        to.append("birch")
        site.staff.decide(request)
        assert "changed while the call waited" in str(result.exception(60))


def test_a_coroutine_is_not_reported_as_if_it_had_run(site, gate):
    with pytest.raises(NotDone, match="outside the gate"):
        gate.tool(name="get_later")(lambda: asyncio.sleep(0))()
    assert status(site, "get_later") == "failed"


def test_a_caller_that_is_cancelled_withdraws_its_call(site, gate):
    @gate.tool
    async def wipe():
        pytest.fail("It ran.")

    async def impatient():
        waiting = asyncio.create_task(wipe())
        await asyncio.to_thread(next_request, site)
        await asyncio.to_thread(polling.wait, 60)
        waiting.cancel()
        await asyncio.wait([waiting])

    polling = threading.Event()
    gate._pause = lambda call: polling.set()
    asyncio.run(impatient())
    assert site.staff.every("/approvals", status="pending") == []


@pytest.fixture
def graphs(site, gate):
    from tests.e2e.graphs import Graphs

    return Graphs(site)


def test_a_node_that_runs_again_comes_back_to_its_calls(site, graphs):
    graph, made = graphs.refunding(5, 6, 5, 45)
    asyncio.run(graph.ainvoke({"messages": []}, graphs.config))
    assert "__interrupt__" in asyncio.run(graph.ainvoke(graphs.an_approval, graphs.config))
    assert sorted(made) == [5, 5, 6]
    site.staff.decide(next_request(site))
    assert asyncio.run(graphs.gate.aresume(graph, graphs.config))["cart"] == [5, 6, 5, 45]
    assert sorted(made) == [5, 5, 6, 45]


def test_a_tool_node_repeats_nothing_after_its_state_is_updated(site, graphs):
    graph, asked, made = graphs.shopping()
    graph.invoke({"messages": [asked]}, graphs.config, context={"user": "C-17"})
    request = next_request(site)
    assert request["args"] == {"amount": 45, "order": "A-1"}
    graph.update_state(graphs.config, {"cart": []}, as_node="__start__")
    site.staff.decide(request)
    state = graphs.gate.resume(graph, graphs.config, context={"user": "C-17"})
    assert sorted(made) == ["cart", "receipt", "refund for C-17"]
    assert (state["cart"], state["messages"][2].artifact) == (["tea"], {"pages": 2})


def test_a_graphs_own_retry_makes_a_failed_read_again(graphs):
    assert graphs.flaky().invoke({"messages": []}, graphs.config)["cart"] == ["tea"]


BOTH_WRAPPERS = ("wrap_tool_call", "awrap_tool_call")


@pytest.mark.parametrize("wrappers", [BOTH_WRAPPERS, BOTH_WRAPPERS[:1]], ids=["both", "sync only"])
@pytest.mark.parametrize("is_graph_async", [False, True])
@pytest.mark.parametrize("is_tool_async", [False, True])
def test_a_tool_node_runs_sync_and_async_tools(
    site, graphs, wrappers, is_graph_async, is_tool_async
):
    made = []

    def issue_refund(amount: int):
        made.append((amount, current_go_ahead().attempt))
        return "refunded"

    async def refund_later(amount: int):
        await asyncio.sleep(0)
        return issue_refund(amount)

    refund_later.__name__ = "issue_refund"
    graph, input = graphs.calling(refund_later if is_tool_async else issue_refund, wrappers)
    if is_graph_async:
        state = asyncio.run(graph.ainvoke(input, graphs.config))
    else:
        state = graph.invoke(input, graphs.config)
    assert made == [(5, 1)]
    assert state["messages"][-1].content == "refunded"
    assert status(site, "issue_refund") == "succeeded"


def yielding(amount: int):
    yield pytest.fail("It ran.")


async def yielding_later(amount: int):
    yield pytest.fail("It ran.")


@pytest.mark.parametrize("function", [yielding, yielding_later])
def test_no_wrapper_takes_a_generator_for_a_tool(gate, graphs, function):
    from agentops_gate.openai import gated
    from agents import function_tool

    with pytest.raises(TypeError, match="yields"):
        gate.tool(function)
    with pytest.raises(TypeError, match="yields"):
        gated(gate, [function_tool(function)])
    with pytest.raises(NotDone, match="outside the gate"):
        gate.tool(name="get_later")(lambda: function(5))()
    graph, input = graphs.calling(function)
    assert "yields" in graph.invoke(input, graphs.config)["messages"][-1].content


def test_an_object_with_an_async_call_method_is_awaited(gate):
    class Lookup:
        async def __call__(self):
            return "found"

    assert asyncio.run(gate.tool(name="get_it")(Lookup())()) == "found"


def test_not_done_still_counts_when_a_tool_node_makes_a_message_of_it(site, graphs):
    def issue_refund(amount: int):
        raise NotDone("no such order")

    graph, input = graphs.calling(issue_refund, handle_tool_errors=True)
    graph.invoke(input, graphs.config)
    assert status(site, "issue_refund") == "failed"


def test_a_tool_that_langchain_could_not_call_has_not_happened(site, graphs):
    from langgraph.prebuilt import InjectedStore

    def issue_refund(amount: int, store: Annotated[object, InjectedStore()]):
        pytest.fail("It ran.")

    graph, input = graphs.calling(issue_refund)
    assert "was not called" in graph.invoke(input, graphs.config)["messages"][-1].content
    assert status(site, "issue_refund") == "failed"


def test_an_error_inside_a_langchain_tool_is_still_an_unknown_outcome(site, graphs):
    async def issue_refund(amount: int):
        raise TimeoutError

    graph, input = graphs.calling(issue_refund, handle_tool_errors=True)
    graph.invoke(input, graphs.config)
    assert status(site, "issue_refund") == "unknown"


def test_arguments_that_the_openai_sdk_would_refuse_are_never_proposed(site, gate):
    from agentops_gate.openai import gated
    from agents import function_tool
    from agents.tool_context import ToolContext

    @function_tool
    def issue_refund(amount: int, order: Annotated[str, AfterValidator(int)]) -> str:
        pytest.fail("It ran.")

    (tool,), arguments = gated(gate, [issue_refund]), '{"amount": 5, "order": "A-1"}'
    context = ToolContext(None, tool_name=tool.name, tool_call_id="1", tool_arguments=arguments)
    assert "do not fit" in asyncio.run(tool.on_invoke_tool(context, arguments))


def test_a_caller_that_is_interrupted_during_its_claim_gives_the_go_ahead_back(site, gate):
    interrupt = raising(KeyboardInterrupt())
    gate.transport._client = httpx.Client(
        **gate.transport._options, event_hooks={"response": [lambda response: interrupt()]}
    )
    with pytest.raises(KeyboardInterrupt):
        gate.tool(name="issue_refund")(lambda amount: pytest.fail("It ran."))(5)
    assert status(site, "issue_refund") == "failed"


def test_an_argument_that_can_no_longer_be_shown_means_that_nothing_happened(site, gate):
    lines = []
    gate.transport._client = httpx.Client(
        **gate.transport._options, event_hooks={"response": [lambda _: lines.append(object())]}
    )
    with pytest.raises(NotDone, match="could not be prepared"):
        gate.tool(name="issue_refund")(lambda amount, lines: pytest.fail("It ran."))(5, lines)
    assert status(site, "issue_refund") == "failed"


def test_not_done_does_not_speak_for_the_tool_around_it(site, gate):
    @gate.tool
    def get_order():
        raise NotDone("no such order")

    with pytest.raises(NotDone):
        gate.tool(name="issue_refund")(lambda amount: get_order())(5)
    assert status(site, "get_order") == "failed"
    assert status(site, "issue_refund") == "unknown"
