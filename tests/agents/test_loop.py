import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from agentops import Money, Permanent, current_step, tool
from agentops.tasks import model_usage
from tests.driving import (
    PAST_THE_LEASE,
    Pause,
    advance,
    decide,
    pending,
    run,
    run_through_timers,
    set_policy,
)
from tests.office import call, pay
from tests.provider import Heard, Say

DIALECTS = ["openai:gpt-4o", "openai-chat:gpt-4o", "anthropic:claude-haiku-4-5"]


class Verdict(BaseModel):
    is_paid: bool
    total: Money


@pytest.mark.parametrize("model", [*DIALECTS, "ollama:qwen3", "vllm:qwen3"])
def test_an_agent_reads_waits_for_approval_pays_and_answers(office, cast, model):
    task = run(office.start(call("balance"), pay(text="It is due."), "Paid.", model=model))
    assert (task.waiting_for, office.paid) == ("approval", [])
    assert task.steps.get(tool="transfer").reasoning == "It is due."
    decide(cast.reviewer, task)
    task = run(task)
    assert (task.state, task.result, task.degraded) == ("completed", "Paid.", [])
    assert [each.news for each in office.heard] == [["Pay Acme"], ["500"], ["receipt-1"]]
    assert office.heard[-1].instructions == "Pay bills."
    assert model_usage.total_for_task(task).tokens == 3300


def test_schemas_come_from_hints_and_docstrings(office):
    run(office.start("Hello."))
    tools = office.heard[0].tools
    assert tools["balance"]["description"] == "What an account holds."
    assert tools["balance"]["parameters"]["properties"] == {
        "account": {"type": "string", "description": "Its short name.", "default": "main"},
        "days": {"type": "integer", "default": 1},
    }
    assert tools["transfer"]["parameters"]["required"] == ["to", "amount"]


@pytest.mark.parametrize("model", DIALECTS)
def test_two_calls_with_one_id_are_two_steps_approvals_and_keys(office, cast, model):
    both = Say(calls=pay("acme").calls + pay("birch").calls)
    task, approvals = office.start(both, pay("cedar"), "Paid.", model=model), set()
    for _ in range(3):
        approvals.add(decide(cast.reviewer, run(task)).pk)
    assert (run(task).state, office.paid) == ("completed", ["acme", "birch", "cedar"])
    assert len(approvals) == len(set(office.keys)) == 3


@pytest.mark.parametrize("model", DIALECTS)
def test_of_three_calls_one_is_approved_one_edited_and_one_sent_back(office, cast, model):
    three = Say(calls=[pay(to, id=to).calls[0] for to in ("acme", "birch", "cedar")])
    task = office.start(three, "Done.", model=model)
    decide(cast.reviewer, run(task))
    decide(cast.reviewer, run(task), "edit", args={"to": "beech"}, comment="They were renamed")
    decide(cast.second_reviewer, run(task))
    decide(cast.reviewer, run(task), "send_back", comment="No invoice from them")
    assert (run(task).state, office.paid) == ("completed", ["acme", "beech"])
    approved, edited, sent_back = office.heard[-1].news
    assert approved == "receipt-1"
    assert all(part in edited for part in ('"to": "beech"', "They were renamed", "receipt-2"))
    assert all(part in sent_back for part in ("No invoice from them", "Not run"))


def test_a_rejection_ends_the_agent(office, cast):
    task = office.start(pay(), pay("acme ltd"))
    decide(cast.reviewer, run(task), "reject", comment="Not a supplier")
    task = run(task)
    assert (task.state, len(office.heard), office.paid) == ("failed", 1, [])
    assert "Not a supplier" in task.error


def test_the_model_is_not_asked_again_when_the_worker_dies_after_its_answer(office):
    pause = Pause()
    office.balance.check(pause)
    task = office.start(call("balance"), "It is 500.")
    frozen = pause.holding(task)
    advance(PAST_THE_LEASE)
    assert run(task).result == "It is 500."
    pause.end()
    frozen.result(60)
    assert [each.turn for each in office.heard] == [0, 1]


def test_a_step_stores_only_what_is_new(office):
    task = run(office.start(*[call("balance", days=n) for n in range(10, 22)], "Done."))
    asked = task.steps.filter(tool="clerk.model").order_by("position")
    sizes = [len(json.dumps([step.input, step.output])) for step in asked]
    assert len(sizes) == 13
    assert max(sizes) < sizes[0] + 10


def test_a_tools_error_goes_to_the_model_without_its_secrets(office):
    @tool(effect="read")
    def look_up() -> str:
        raise Permanent("https://crm.example/?api_key=hunter2hunter2 has no such customer")

    assert run(office.start(call("look_up"), "Not found.", tools=[look_up])).state == "completed"
    assert "no such customer" in office.heard[-1].news[0]
    assert "hunter2" not in json.dumps(office.heard[-1].body)


def test_a_denied_call_goes_to_the_model_and_degrades_the_task(office):
    set_policy("rules: [{name: frozen, match: {tool: transfer}, then: deny}]")
    task = run(office.start(pay(), "I may not."))
    assert "frozen" in office.heard[-1].news[0]
    assert (task.state, len(task.degraded), office.paid) == ("completed", 1, [])


def test_metadata_reaches_tools_and_never_the_model(office):
    seen = []
    whose = tool(name="whose", effect="read")(lambda: seen.append(current_step().metadata))
    run(office.start(call("whose"), "Done.", tools=[whose], metadata={"ticket": "T-4711"}))
    assert seen == [{"ticket": "T-4711"}]
    assert "4711" not in json.dumps([each.body for each in office.heard])


@pytest.mark.parametrize("model", DIALECTS)
def test_any_result_can_be_told_to_the_model(office, model):
    odd = tool(name="odd", effect="read")(lambda n: ["", "a\0b\ud800", "x" * 200_000][n])
    replies = [call("odd", n=n) for n in range(3)]
    assert run(office.start(*replies, "Done.", tools=[odd], model=model)).state == "completed"
    assert office.heard[-1].news[0].endswith("[100,000 more characters are left out]")


ANSWER = {"is_paid": True, "total": {"amount": "90.10", "currency": "USD"}}


@pytest.mark.parametrize(
    "reply", [call("final_answer", answer=ANSWER), f"```json\n{json.dumps(ANSWER)}\n```"]
)
def test_output_is_typed(office, reply):
    wrong = call("final_answer", answer={"is_paid": "perhaps"})
    task = run_through_timers(office.start("All paid!", wrong, reply, output=Verdict))
    assert task.result == ANSWER
    assert "final_answer" in office.heard[1].news[0]
    assert "total: Field required" in office.heard[2].news[0]


def test_the_agent_asks_a_person_and_waits_for_days(office, cast):
    question = call("ask_person", question="Which account?", options=["main", "spare"])
    task = run(office.start(question, "Thanks."))
    assert (task.waiting_for, pending(task).summary) == ("person", "Which account?")
    advance(9 * 24 * 3600)
    decide(cast.reviewer, run(task), "answer", results=["spare"])
    assert (run(task).result, office.heard[-1].news) == ("Thanks.", ["spare"])


def test_a_question_may_lapse(office):
    task = run(office.start(call("ask_person", question="Sure?"), "Left.", question_timeout=60))
    advance(61)
    assert (run(task).result, office.heard[-1].news) == ("Left.", ["Nobody answered in time."])


@pytest.mark.parametrize(("stated", "paid"), [(0.9, ["acme"]), (0.4, [])])
def test_stated_confidence_reaches_the_gate(office, stated, paid):
    set_policy("rules: [{name: all, match: {tool: transfer}, then: allow}]")
    task = run(office.start(pay(agent_confidence=stated), "Done."))
    assert (office.paid, task.steps.get(tool="transfer").confidence) == (paid, stated)


def test_cost_is_from_the_public_price_or_the_given_one(office):
    assert model_usage.total_for_task(run(office.start("Hi."))).cost == Decimal("0.0035")
    own = {"model": "ollama:qwen3", "prices": {"ollama:qwen3": ("1", "20")}}
    assert model_usage.total_for_task(run(office.start("Hi.", **own))).cost == Decimal("0.003")


def test_a_waiting_agent_goes_on_with_another_model_and_new_instructions(office, cast):
    task = run(office.start(pay(text="Due."), "Paid."))
    office.hire("anthropic:claude-haiku-4-5", instructions="Be brief.")
    decide(cast.reviewer, task)
    assert (run(task).result, office.heard[-1].instructions) == ("Paid.", "Be brief.")


def test_a_test_can_script_an_agent(office, engine):
    office.hire()
    engine.script(office.agent, {"transfer": {"to": "acme", "amount": Money(9, "USD")}}, "Paid.")
    task = engine.run(office.agent, prompt="Pay Acme")
    task.approve()
    assert (task.result, office.paid, office.heard) == ("Paid.", ["acme"], [])


@pytest.mark.parametrize(
    "rest",
    [
        [("assistant", "", ["a"]), ("user", "Go on", [])],
        [("assistant", "", ["a"]), ("tool", "", ["a"]), ("tool", "", ["a"])],
        [("assistant", "", ["a"]), ("tool", "", ["a"])] * 2,
        [("assistant", "", []), ("user", "Go on", [])],
        [("assistant", "Hello", [])],
    ],
)
def test_the_provider_sees_an_invalid_conversation(rest):
    assert Heard({}, "", {}, [("user", "Hi", []), *rest]).flaw()
