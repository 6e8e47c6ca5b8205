from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

import pytest

from agentops import Money, Stopped, agent, tool, workflow
from agentops.agents import loop
from agentops.sdk import registry
from agentops.sdk.errors import DefinitionError
from agentops.sdk.values import digest
from agentops.tasks.rerun import rerun
from approvals.models import Approval
from audit.now import now
from tests.driving import advance, decide, pending, run, run_through_timers, set_policy, start
from tests.office import call, pay
from tests.provider import Refuse, Say

SPARE = {"fallback_models": ["anthropic:claude-haiku-4-5"]}
ALLOWED = "rules: [{name: all, match: {tool: transfer}, then: allow}]"


def waits(task):
    """Runs it to its end, and returns the whole seconds that it waited for on the way."""
    found = []
    while (task := run(task)).waiting_for == "timer":
        found.append(round((task.wake_at - now()) / timedelta(seconds=1)))
        advance(found[-1] + 1)
    return found


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (Say(calls=[("a", "balance", '{"account": "ma')]), "not a JSON object"),
        (Say(calls=[("a", "balance", '{"days": 1, "days": 2}')]), "given twice"),
        (call("balance", days="many"), "'days': Input should be a valid integer"),
        (call("balance", acount="main"), "Did you mean 'account'?"),
        (pay(agent_confidence=95), "from 0 to 1"),
        (Say(), "empty"),
        (Say("The balance i", is_cut_off=True), "cut off"),
        (Say("The balance i", ends_with="model_length"), "cut off"),
    ],
)
def test_an_unusable_reply_is_explained_to_the_model(office, reply, told):
    task = run_through_timers(office.start(reply, "Mended."))
    assert (task.result, task.degraded) == ("Mended.", [])
    assert told in office.heard[-1].news[0]


def test_malformed_output_gets_three_retries_a_second_apart(office):
    task = office.start(*[call("balance", days="many")] * 4, "Stood in.", **SPARE)
    assert waits(task) == [1, 1, 1]
    assert [each.body["model"] for each in office.heard] == ["gpt-4o"] * 4 + ["claude-haiku-4-5"]
    assert "4 unusable replies" in run(task).degraded[0]


def test_a_tool_that_does_not_exist_gets_two_retries_with_the_real_ones(office):
    task = run(office.start(*[call("wire money!")] * 3))
    assert (task.waiting_for, len(office.heard)) == ("person", 3)
    assert office.heard[-1].news[0].endswith("The tools are: balance, transfer, ask_person.")


def test_no_call_of_a_flawed_reply_runs(office):
    set_policy(ALLOWED)
    mixed = Say(calls=pay(id="a").calls + call("wire", id="b").calls)
    assert run(office.start(mixed, pay(), "Paid.")).state == "completed"
    assert office.paid == ["acme"]


@pytest.mark.parametrize("model", ["openai-chat:gpt-4o", "anthropic:claude-haiku-4-5"])
def test_a_429_gets_five_retries_that_honour_retry_after(office, model):
    office.troubles[model.partition(":")[2]] = [
        *[Refuse(429)] * 2,
        Refuse(429, {"Retry-After": "90"}),
        *[Refuse(429)] * 3,
    ]
    task = office.start("Unheard.", model=model)
    assert waits(task) == [1, 2, 90, 8, 16]
    assert (run(task).waiting_for, len(office.heard)) == ("person", 6)


@pytest.mark.parametrize(
    ("model", "status"),
    [
        ("openai-chat:gpt-4o", 503),
        ("openai-chat:gpt-4o", 403),
        ("anthropic:claude-haiku-4-5", 529),
    ],
)
def test_a_provider_that_asks_to_wait_is_waited_for(office, model, status):
    office.troubles[model.partition(":")[2]] = [Refuse(status, {"Retry-After": "30"})] * 2
    task = office.start("Back.", model=model)
    assert waits(task) == [30, 30]
    assert run(task).result == "Back."


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("openai-chat:gpt-4o", "error"),
        ("openai-chat:gpt-4o", "insufficient_system_resource"),
        ("openai-chat:gpt-4o", "abort"),
        ("openai-responses:gpt-4o", "failed"),
        ("openai-responses:gpt-4o", "cancelled"),
        ("openai-responses:gpt-4o", "incomplete"),
        ("openai-responses:gpt-4o", "in_progress"),
        ("anthropic:claude-haiku-4-5", "pause_turn"),
    ],
)
def test_a_reply_that_broke_off_is_asked_for_again(office, model, reason):
    office.troubles[model.partition(":")[2]] = [Say("I will now ref", ends_with=reason)]
    task = run_through_timers(office.start("Refunded.", model=model))
    assert task.result == "Refunded."


def test_no_call_of_a_reply_that_broke_off_runs(office):
    set_policy(ALLOWED)
    office.troubles["gpt-4o"] = [Say(calls=pay().calls, ends_with="error")]
    run_through_timers(office.start("Nothing is due."))
    assert office.paid == []


@pytest.mark.parametrize("reason", ["eos", "eos_token", "end_turn", "STOP"])
def test_other_words_for_a_whole_reply_are_accepted(office, reason):
    assert run(office.start(Say("Whole.", ends_with=reason))).result == "Whole."


def test_a_reply_that_a_guardrail_stopped_is_not_asked_for_again(office):
    task = run(office.start(Say("Blocked", ends_with="guardrail_intervened")))
    assert "content filter" in pending(task).summary


@pytest.mark.parametrize(("status", "requests"), [(500, 4), (401, 1), (404, 1)])
def test_a_model_that_is_down_gives_way_to_the_next(office, status, requests):
    office.troubles["gpt-4o"] = [Refuse(status)] * 9
    task = run_through_timers(office.start("Stood in.", **SPARE))
    assert (task.result, len(office.heard)) == ("Stood in.", requests + 1)
    assert "stood in" in task.degraded[0]


def test_a_missing_key_is_named(office, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    task = run(office.start(model="anthropic:claude-opus-4-1"))
    assert "ANTHROPIC_API_KEY" in pending(task).summary


def test_with_no_model_left_it_gives_its_preset_answer_and_what_it_has(office):
    task = run(office.start(call("balance"), Refuse(400), preset_answer="We will be in touch."))
    assert (task.state, task.result) == ("completed", "We will be in touch.")
    assert "preset answer" in task.degraded[0]
    assert [each["output"] for each in task.report["results"]] == [500]


@pytest.mark.parametrize(
    ("choice", "results", "outcome"),
    [
        ("retry", [], ("completed", "Back.")),
        ("supply", ["By hand."], ("completed", "By hand.")),
        ("fail", [], ("failed", None)),
    ],
)
def test_without_a_preset_answer_it_goes_to_an_operator(office, cast, choice, results, outcome):
    office.troubles["gpt-4o"] = [Refuse(400)]
    task = run(office.start("Back."))
    assert pending(task).kind == "escalation"
    decide(cast.operator, task, choice, results=results)
    task = run(task)
    assert (task.state, task.result) == outcome


def test_a_loop_is_told_once_to_do_something_else(office):
    task = run(office.start(*[call("balance")] * 3, "It is 500."))
    assert task.result == "It is 500."
    assert "Do something else" in office.heard[-1].news[0]


def test_a_loop_that_goes_on_is_stopped_with_what_it_has(office):
    set_policy(ALLOWED)
    task = run(office.start(pay(), *[call("balance")] * 9))
    assert (task.state, len(office.heard)) == ("failed", 5)
    assert task.error.startswith("Loop: ")
    assert [each["output"] for each in task.report["results"]] == ["receipt-1", 500, 500]
    assert [each["tool"] for each in task.report["done"]] == ["transfer"]


@pytest.mark.parametrize(
    ("replies", "requests"), [([pay()] * 9, 1), ([pay(amount=str(n)) for n in range(90, 99)], 3)]
)
def test_a_model_that_keeps_proposing_what_was_sent_back_is_stopped(
    office, cast, replies, requests
):
    task = office.start(*replies)
    while not (task := run(task)).is_final:
        decide(cast.reviewer, task, "send_back", comment="No invoice")
    assert (task.state, Approval.objects.count(), office.paid) == ("failed", requests, [])
    assert task.error.startswith("Refused: ")


@pytest.mark.parametrize(
    ("budget", "kind", "requests"),
    [
        ({"max_steps": 5}, "StepBudget", 3),
        ({"max_tokens": 2000}, "TokenBudget", 2),
        ({"max_cost": Money("0.01", "USD")}, "CostBudget", 3),
    ],
)
def test_a_spent_budget_stops_it_with_what_it_has(office, budget, kind, requests):
    task = run(office.start(*[call("balance", days=n) for n in range(9)], **budget))
    assert (task.state, len(office.heard)) == ("failed", requests)
    assert task.error.startswith(f"{kind}: ")
    assert task.report["results"][0]["output"] == 500


def test_a_cost_budget_cannot_be_kept_without_a_price(office):
    task = run(office.start(call("balance"), model="vllm:own", max_cost=Money("1", "USD")))
    assert "prices=" in task.error


def test_a_workflow_may_catch_its_agents_stop(office):
    office.start(call("balance"), max_steps=1)

    @workflow
    def outer(run):
        try:
            return office.agent(run, "Pay Acme")
        except Stopped as error:
            return error.kind

    assert run(start(outer)).result == "StepBudget"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fallback_model": "x"}, "Did you mean 'fallback_models'"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"max_cost": 5}, "max_cost must be"),
        ({"prices": {"openai:gpt-4": (1, 2)}}, "Did you mean 'openai:gpt-4o'"),
        ({"output": int, "preset_answer": "sorry"}, "preset_answer does not fit"),
        ({"tools": [print]}, "made by @tool"),
        ({"review_plan": False}, "planning=True"),
        ({"model": None}, "a model is a name"),
    ],
)
def test_a_wrong_declaration_is_refused(options, message):
    with pytest.raises(DefinitionError, match=message):
        agent("clerk", **{"model": "openai:gpt-4o"} | options)


def test_a_tool_cannot_take_the_name_of_a_built_in():
    with pytest.raises(DefinitionError, match="Rename it"):
        agent("clerk", model="openai:gpt-4o", tools=[tool(name="ask_person")(lambda: None)])


def test_the_model_is_not_told_that_a_refused_write_was_made(office):
    set_policy("rules: [{name: frozen, match: {tool: transfer}, then: deny}]")
    run(office.start(*[pay()] * 3, "I may not."))
    assert "none succeeded" in office.heard[-1].news[0]


def test_a_batch_that_is_sent_back_counts_as_one_refusal(office, cast):
    task = office.start(Say(calls=[pay(to).calls[0] for to in "abc"]), "I will use EUR.")
    for _ in range(3):
        decide(cast.reviewer, run(task), "send_back", comment="Use EUR")
    assert run(task).result == "I will use EUR."


def test_questions_that_nobody_answers_come_to_an_end(office):
    task = office.start(*[call("ask_person", question="Sure?")] * 9, question_timeout=60)
    while not (task := run(task)).is_final:
        advance(61)
    assert (task.error.partition(":")[0], Approval.objects.count()) == ("Refused", 3)


@pytest.mark.parametrize("mend", [{"preset_answer": "Later."}, SPARE])
def test_an_agent_that_is_mended_while_it_is_stuck_goes_on(office, cast, mend):
    task = run(office.start(*[call("wire")] * 3, "Back."))
    office.hire(**mend)
    decide(cast.operator, task, "retry")
    assert run(task).result == "Back."


def test_a_deploy_may_take_away_a_used_tool_and_lower_a_budget(office, cast):
    task = run(office.start(call("balance"), pay(), "Unheard."))
    del registry.tools["balance"]
    office.hire(tools=[office.transfer], max_steps=1)
    decide(cast.reviewer, task)
    assert (run(task).error.partition(":")[0], office.paid) == ("StepBudget", ["acme"])
    office.hire(tools=[office.transfer])
    assert (run(rerun(cast.operator, task.pk)).result, office.paid) == ("Unheard.", ["acme"])


def test_after_a_loop_a_second_run_asks_the_model_again(office, cast):
    task = run(office.start(*[call("balance")] * 4))
    office.replies[3] = Say("It is 500.")
    assert run(rerun(cast.operator, task.pk)).result == "It is 500."


def post(nonce, text="Hello", id="call_1"):
    return call("post", id=id, message={"text": text, "headers": {"nonce": nonce}})


@pytest.fixture
def poster():
    @tool
    def post(message: dict) -> str:
        return "posted"

    return post


@contextmanager
def fingerprints_of_the_first_release():
    """Its agent loop ignored volatile keys only at the top level of the arguments."""

    def top_level_only(tool, args):
        return digest([tool.name, {key: args[key] for key in args if key not in tool.volatile}])

    with mock.patch.object(loop, "fingerprint", top_level_only):
        yield


def test_a_new_nested_volatile_key_does_not_put_a_call_to_reviewers_again(office, cast, poster):
    task = run(office.start(post("a"), post("b"), "I give up.", tools=[poster]))
    decide(cast.reviewer, task, "send_back", comment="No")
    assert run(task).result == "I give up."
    assert Approval.objects.count() == 1
    assert "refused before" in office.heard[-1].news[0]


def test_a_call_that_the_first_release_put_to_reviewers_again_is_replayed(office, cast, poster):
    task = office.start(post("a"), post("b"), "Posted.", tools=[poster])
    with fingerprints_of_the_first_release():
        decide(cast.reviewer, run(task), "send_back", comment="No")
        decide(cast.reviewer, run(task))
    assert run(task).result == "Posted."
    assert office.heard[-1].news == ["posted"]


def test_a_skipped_call_is_not_replayed_as_the_next_call_of_its_tool(office, cast, poster):
    batch = Say(calls=post("b", id="same").calls + post("c", "Dear Sir", id="other").calls)
    task = office.start(post("a"), batch, "Posted.", tools=[poster])
    decide(cast.reviewer, run(task), "send_back", comment="Be formal")
    decide(cast.reviewer, run(task))
    assert run(task).result == "Posted."
    assert "refused before" in office.heard[-1].news[0]
    assert office.heard[-1].news[1] == "posted"


def test_an_expiry_that_the_first_release_remembered_is_remembered_on_replay(office, cast, poster):
    set_policy("rules: [{name: posts, match: {tool: post}, then: review, risk: low}]")
    replies = [post("a"), post("b"), call("balance"), post("a"), pay(), "Paid."]
    task = office.start(*replies, tools=[poster, office.balance, office.transfer])
    with fingerprints_of_the_first_release():
        run(task)
        advance(timedelta(hours=25).total_seconds())
        decide(cast.reviewer, run(task), "send_back", comment="No")
        decide(cast.reviewer, run(task))
    assert run(task).result == "Paid."
