"""An agent sees the earlier turns of its conversation, which run in order."""

import pytest
from django.core.exceptions import ValidationError
from django.db import transaction

from agentops import agent, tool
from agentops.accounts.callers import THE_SERVER
from agentops.agents.conversation import TURNS_LEFT_OUT
from agentops.exceptions import Conflict
from agentops.sdk import registry
from agentops.tasks import actions, pruning
from agentops.tasks.models import Step
from agentops.tasks.rerun import rerun
from agentops.tasks.submit import submit
from audit.models import Event
from tests.driving import (
    Shop,
    advance,
    decide,
    fresh,
    in_thread,
    pending,
    run,
    run_all,
    until_blocked,
)
from tests.office import DIALECTS, MODEL, call, pay
from tests.pages import open_task
from tests.provider import Refuse, Say


def say(prompt, conversation="c", by=THE_SERVER, to="clerk", **options):
    return submit(by, to, {"prompt": prompt}, conversation=conversation, **options)


def script(office, *replies, **options):
    """The replies come in order, whatever history a request has."""
    office.hire(**options)
    left = [Say(each) if isinstance(each, str) else each for each in replies]
    office.replies = [lambda: left.pop(0)] * 50


def texts(heard):
    return [text or "" for _, text, _ in heard.messages]


@pytest.mark.parametrize("model", DIALECTS)
def test_the_second_turn_sees_the_first_with_its_calls(office, provider, model):
    script(office, call("balance"), "It is 500.", call("balance"), "Still 500.", model=model)
    run(say("How much?"))
    assert run(say("And now?")).result == "Still 500."
    assert texts(office.heard[2]) == ["How much?", "", "500", "It is 500.", "And now?"]
    # The model has used one id for both calls, which a provider would refuse.
    assert provider.flaws == []


def test_a_turn_stores_nothing_of_the_earlier_ones(office):
    script(office, "The first answer.", "The second.")
    run(say("The first prompt."))
    second = run(say("More."))
    stored = str([second.input, *second.steps.values_list("input", "output", "request")])
    assert "The first" not in stored


def test_only_the_same_submitter_and_name_share_a_history(office, cast):
    script(office, *"abcd")
    for turn in (say("1"), say("2", "other"), say("3", by=cast.agent), say("4", "")):
        run(turn)
    assert [texts(heard) for heard in office.heard] == [["1"], ["2"], ["3"], ["4"]]


def test_another_agent_can_take_the_next_turn(office):
    script(office, call("balance"), "500.", "I see.")
    agent("manager", model=MODEL)
    run(say("How much?"))
    run(say("Get me the manager.", to="manager"))
    assert "500" in texts(office.heard[-1])


def test_a_turn_waits_for_the_one_before_it_and_is_woken_by_its_end(office, cast):
    script(office, pay(), "Paid.", "You are welcome.", "Bye.")
    first, second, third = say("Pay Acme."), say("Thanks."), say("Bye.")
    run(third)
    run_all()
    assert [fresh(each).waiting_for for each in (first, second, third)] == [
        "approval",
        *["turn"] * 2,
    ]
    decide(cast.reviewer, first, comment="Fine.")
    assert run_all(third).result == "Bye."
    assert "The reviewer's comment: Fine.\nResult: receipt-1" in texts(office.heard[-1])


def test_two_turns_that_are_sent_at_once_get_different_numbers(office):
    office.hire()
    with transaction.atomic():
        first = say("1")
        second = in_thread(say, "2")
        until_blocked()
    assert [first.turn_number, second.result(60).turn_number] == [1, 2]


def test_the_model_is_told_what_was_rejected_and_undone(office, cast):
    shop = Shop()
    both = Say("", [("a", "buy", {"item": "pen"}), *pay().calls, ("c", "balance", {})])
    script(office, both, "Sorry.", tools=[shop.buy, office.transfer, office.balance])
    first = run(say("Buy and pay."))
    decide(cast.reviewer, first, "reject", comment="Too much.")
    assert run(first).state == "rolled_back"
    run(say("Well?"))
    _, _, bought, paid, read, ending, _ = texts(office.heard[-1])
    assert bought == "receipt for pen\nThis has been undone since."
    assert "Too much." in paid
    assert read == "Not run."
    assert ending == "[No answer was given. This turn's task is rolled back.]"


def test_a_turn_that_is_cancelled_while_it_waits_holds_up_no_other(office, cast):
    script(office, pay(), "Paid.", "Bye.")
    first, second, third = say("Pay."), say("Never mind."), say("Bye.")
    run_all()
    actions.cancel(THE_SERVER, second.pk)
    assert run_all(third).waiting_for == "turn"
    decide(cast.reviewer, first)
    assert run_all(third).result == "Bye."


def test_a_rerun_takes_the_place_of_its_turn(office):
    script(office, call("balance"), "It is 500.", "Bye.", max_steps=1)
    failed = run(say("How much?"))
    del registry.workflows["clerk"], registry.tools["clerk.model"]
    office.hire()
    run(rerun(THE_SERVER, failed.pk))
    run(say("Thanks."))
    assert texts(office.heard[-1]) == ["How much?", "", "500", "It is 500.", "Thanks."]


def test_a_typed_answer_and_a_preset_one_are_in_the_history(office, provider):
    script(
        office,
        call("final_answer", answer=7),
        Refuse(400),
        call("final_answer", answer=9),
        output=int,
        preset_answer=8,
    )
    assert [run(say(prompt)).result for prompt in "abc"] == [7, 8, 9]
    assert texts(office.heard[-1])[2:] == ["The answer was given.", "b", "8", "c"]
    assert provider.flaws == []


def test_the_oldest_turns_are_left_out_whole_and_the_model_is_told(office, web):
    script(office, "x" * 1000, "Short.", "Bye.", history_chars=500)
    for prompt in "12":
        run(say(prompt))
    last = run(say("3"))
    assert texts(office.heard[-1]) == ["2", "Short.", "3"]
    assert TURNS_LEFT_OUT in office.heard[-1].instructions
    assert "did not see the first 1 turn" in web.reviewer.get(f"/tasks/{last.pk}/").text


def test_a_history_that_the_provider_finds_too_long_is_halved(office):
    too_long = Refuse(400, message="This model's maximum context length is 8192 tokens.")
    script(office, *"abcd", too_long, too_long, "e")
    for prompt in "1234":
        run(say(prompt))
    last = run(say("5"))
    assert (last.result, last.degraded) == ("e", [])
    assert [texts(heard)[0] for heard in office.heard[-3:]] == ["1", "3", "4"]


def test_pruned_turns_are_left_out(office):
    script(office, "Old.", "New.")
    run(say("1"))
    advance(8 * 24 * 3600)
    pruning.prune()
    assert not Step.objects.exists()
    run(say("2"))
    assert texts(office.heard[-1]) == ["2"]
    assert TURNS_LEFT_OUT in office.heard[-1].instructions


def test_whoever_had_a_say_in_an_earlier_turn_cannot_approve_a_later_call(office, cast):
    script(office, call("ask_person", question="Whom?"), "Noted.", pay())
    first = run(say("Get ready.", on_behalf_of=cast.operator.user.username))
    decide(cast.reviewer, first, "answer", results=["acme"])
    run(first)
    makers = pending(run(say("Pay."))).makers
    assert {cast.reviewer.user.pk, cast.operator.user.pk} <= set(makers)


def test_a_secret_of_an_earlier_turn_stays_out_of_the_trail(office):
    @tool(effect="read")
    def sign_in() -> dict:
        return {"password": "correct-horse-battery"}

    repeating = pay(to="correct-horse-battery", text="It is correct-horse-battery.")
    script(office, call("sign_in"), "Done.", repeating, tools=[sign_in, office.transfer])
    run(say("Sign in."))
    assert run(say("Is it correct-horse-battery?")).waiting_for == "approval"
    assert "correct-horse" not in str(list(Event.objects.values_list("body", flat=True)))


def test_the_name_is_bounded_and_is_part_of_an_idempotent_request(office):
    office.hire()
    with pytest.raises(ValidationError, match="up to 200"):
        say("1", "x" * 201)
    assert say("1", idempotency_key="k") == say("1", idempotency_key="k")
    with pytest.raises(ValidationError, match="key"):
        say("1", "other", idempotency_key="k")


def test_the_console_sends_the_next_message(office, web):
    script(office, "Hello.", "Again.")
    form = {"conversation": " c ", "input.prompt": "Hi"}
    page = web.operator.post("/tasks/new/?workflow=clerk", form, follow=True).text
    assert "/tasks/new/?workflow=clerk&amp;conversation=c" in page
    assert 'name="conversation" value="c"' in (
        web.operator.get("/tasks/new/?workflow=clerk&conversation=c").text
    )


def test_a_test_can_hold_a_conversation(engine, office):
    script(office, "Hello.", "Again.")
    for prompt in "12":
        engine.submit(office.agent, {"prompt": prompt}, conversation="c")
    assert texts(office.heard[-1]) == ["1", "Hello.", "2"]


def test_a_failed_turn_is_not_run_again_once_the_conversation_has_gone_on(office):
    script(office, call("balance"), max_steps=1)
    failed = run(say("How much?"))
    say("Try again.")
    with pytest.raises(Conflict, match="Send a new message"):
        rerun(THE_SERVER, failed.pk)


def test_the_effects_of_a_turn_that_is_no_agents_are_told(office):
    shop = Shop()
    script(office, "I see.")
    run(submit(THE_SERVER, "shop", {"items": "pen commit unsold"}, conversation="c"))
    run(say("Well?"))
    assert shop.log == ["pen"]
    assert "Buy pen [Done" in texts(office.heard[-1])[1]


def test_two_turns_that_were_never_sent_together_may_have_used_one_id(office, provider):
    script(office, call("balance"), "One.", call("balance"), "Two.", "Three.", history_chars=0)
    agent("manager", model=MODEL)
    for prompt in "12":
        run(say(prompt))
    assert run(say("3", to="manager")).result == "Three."
    assert provider.flaws == []


def test_the_page_of_a_turn_has_the_one_before_it_and_leads_to_the_next(office, client, cast):
    script(office, "It is 500.", "Paid.")
    first, second = run(say("How much?")), run(say("Pay it."))
    client.force_login(cast.reviewer.user)
    assert open_task(client, second).words("#previous-turn") == "How much? Turn 1 It is 500."
    assert open_task(client, first).link("#turn .button") == f"/tasks/{second.pk}/"
