"""What a model was sent is recorded, and can be read again just as it was."""

import json
from io import StringIO

import pytest
from django.core.management import call_command
from django.utils import translation

from agentops.accounts.callers import THE_SERVER
from agentops.agents.conversation import TURNS_LEFT_OUT
from agentops.agents.models import Setup
from agentops.agents.recorded_requests import whole_request
from agentops.tasks import actions, pruning
from agentops.tasks.rerun import Changes, rerun
from audit.models import Event
from tests.agents.test_conversations import say, script
from tests.driving import advance, begin, decide, run, run_through_timers
from tests.office import call, pay
from tests.pages import open_page, open_task
from tests.provider import Refuse, Say


def requests_of(task):
    return [whole_request(task, s.position) for s in task.steps.order_by("position") if s.request]


def assert_as_heard(recorded, heard):
    assert len(recorded) == len(heard)
    for request, each in zip(recorded, heard, strict=True):
        assert request.is_exact
        assert request.instructions.split() == each.instructions.split()
        assert [tool["name"] for tool in request.setup.tools] == list(each.tools)
        texts = [(role, text or "") for role, text, _ in each.messages]
        assert [(message.role, message.text) for message in request.messages] == texts


def test_every_request_reads_as_the_provider_heard_it(office, cast):
    question = call("ask_person", question="Which account?")
    replies = [call("balance", "Looking."), call("nothing"), question, pay(), pay(), "Not paid."]
    task = run_through_timers(office.start(*replies))
    decide(cast.second_reviewer, task, "answer", results=["The main one."])
    decide(cast.reviewer, run(task), "send_back", comment="Too much.")
    task = run(task)
    assert "refused before" in office.heard[-1].news[0]
    assert_as_heard(requests_of(task), office.heard)


def test_the_results_of_a_plan_are_as_they_were_told(office):
    plan = call("submit_plan", plan={"steps": [{"id": "look", "tool": "balance"}]})
    task = run(office.start(plan, "500.", planning=True, review_plan=False))
    assert_as_heard(requests_of(task), office.heard)


def test_a_workflow_that_asks_an_agent_twice_has_each_prompt(office):
    office.start(call("balance"), "500.")
    task = run(begin(lambda run: [office.agent(run, "First?"), office.agent(run, "Second?")]))
    assert_as_heard(requests_of(task), office.heard)


def test_a_request_that_was_refused_is_recorded_too(office):
    office.troubles["gpt-4o"] = [Refuse(400)]
    task = run(office.start("Stood in.", fallback_models=["openai-chat:spare"]))
    assert [each.setup.model for each in requests_of(task)] == [
        "openai-chat:gpt-4o",
        "openai-chat:spare",
    ]
    assert_as_heard(requests_of(task), office.heard)


def test_a_later_turn_has_the_history_that_was_sent(office):
    script(office, "x" * 300, call("balance"), "500.", "Yes.", history_chars=400)
    *_, last = (run(say(prompt)) for prompt in ("One", "Two", "Three"))
    assert TURNS_LEFT_OUT in office.heard[-1].instructions
    assert_as_heard(requests_of(last), office.heard[-1:])


def test_a_reader_of_chinese_gets_the_english_that_was_sent(office):
    script(office, pay(), "b")
    first = run(say("One"))
    actions.cancel(THE_SERVER, first.pk)
    assert run(first).state == "cancelled"
    second = run(say("Two"))
    with translation.override("zh-hans"):
        assert_as_heard(requests_of(second), office.heard[-1:])


def test_a_request_whose_history_is_pruned_says_that_it_is_not_exact(office, client, cast):
    script(office, "a", "b")
    run(say("One"))
    advance(6 * 86400)
    second = run(say("Two"))
    advance(2 * 86400)
    pruning.prune()
    client.force_login(cast.reviewer.user)
    page = open_page(client, f"/tasks/{second.pk}/steps/1/request/")
    assert "not exactly those that were sent" in page.words()


def test_a_task_links_to_the_event_of_its_setup(office, web):
    run(office.start("Other.", instructions="Pay nothing."))
    page = open_task(web.auditor, run(office.start("Done.")))
    found = open_page(web.auditor, page.link("a[href*='agent.configured']"))
    assert len(found.html.select("details.event")) == 1


def test_a_setup_is_stored_once_for_each_version(office):
    first = run(office.start(call("balance"), "500."))
    run(office.start("Again."))
    run(office.start("Changed.", instructions="Pay nothing."))
    events = Event.objects.filter(action="agent.configured").order_by("pk")
    assert [event.body["instructions"] for event in events] == ["Pay bills.", "Pay nothing."]
    assert Setup.objects.count() == 2
    # The trail outlives the steps, so it links each reply with its version by itself.
    reply = Event.objects.filter(task=first.pk, action="attempt.succeeded").earliest("pk")
    assert reply.body["output"]["setup"] == events[0].body["version"]


def test_credentials_in_the_settings_are_masked(office):
    settings = {"temperature": 0.5, "max_tokens": 90, "extra_headers": {"X-Team": "hunter2-key"}}
    (request,) = requests_of(run(office.start("Done.", model_settings=settings)))
    assert request.setup.settings["temperature"] == 0.5
    assert request.setup.settings["max_tokens"] == 90
    assert "hunter2" not in str([request.setup.settings, *Event.objects.values_list("body")])


def test_a_copied_step_has_the_request_of_its_original(office):
    task = run(office.start(call("balance"), "500."))
    changes = Changes(from_step=3, dry_run=True, instructions="Be brief.")
    first, second = requests_of(run(rerun(THE_SERVER, task.pk, changes=changes)))
    assert (first.instructions, second.instructions) == ("Pay bills.", "Be brief.")
    assert first.messages == second.messages[:1]


@pytest.mark.parametrize("role", ["reviewer", "operator"])
def test_staff_read_it_from_the_task_page(office, client, cast, role):
    task = run(office.start(call("balance"), "500.", instructions="<i>Never</i> guess."))
    client.force_login(getattr(cast, role).user)
    page = open_task(client, task)
    assert "<i>Never</i> guess." in page.words(".setup")
    sent = open_page(client, page.link("#step-3 .step-links a"))
    assert "Pay Acme The model balance({}) call_1 The result call_1 500" in sent.words("#messages")
    assert "What an account holds." in sent.words()


def test_the_api_gives_it_to_staff_and_not_to_the_submitter(office, client, cast, api):
    task = run(office.start(Say("Done."), by=cast.agent))
    path = f"/tasks/{task.pk}/steps/1/request"
    assert api.reviewer.get(path).json()["instructions"] == "Pay bills."
    assert api.agent.client.get(f"/api/v1{path}").status_code == 403
    assert api.reviewer.client.get(f"/api/v1/tasks/{task.pk}/steps/2/request").status_code == 404


def test_the_command_prints_it(office):
    task, out = run(office.start("Done.")), StringIO()
    call_command("task", "request", str(task.pk), "1", stdout=out)
    assert json.loads(out.getvalue())["messages"][0]["text"] == "Pay Acme"
