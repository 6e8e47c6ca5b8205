import re

from agentops.tasks.models import Task
from tests.agents.test_planner import PLAN
from tests.driving import Desk, decide, pending, run
from tests.office import call, pay
from tests.pages import open_page, open_task


def test_the_task_page_reads_as_a_conversation(web, cast, office):
    replies = [call("ask_person", question="How much?"), pay(text="<b>Due</b> today"), "Paid."]
    task = office.start(*replies)
    decide(cast.reviewer, run(task), "answer", results=["Ninety"])
    decide(cast.second_reviewer, run(task))
    page = open_task(web.auditor, run(task))
    story = "Pay Acme.*How much.*Ninety.*100 out, 0.0035 USD.*today.*90 USD.*approved.*Paid"
    assert "3,000 tokens in, 300 out, 0.0105 USD" in page.words()
    assert re.search(story, page.words())
    assert "<b>Due" not in page.response.text


def test_a_plan_is_amended_as_yaml_and_then_shows_its_progress(web, cast, office):
    task = run(office.start(PLAN, planning=True))
    path = f"/approvals/{pending(task).pk}/"
    assert "tool: transfer" in web.reviewer.get(path).text
    edit = {"decision": "edit", "digest": pending(task).digest}
    refused = web.reviewer.post(path, edit | {"args.plan": "steps:\r\n- tool: balanse"})
    assert "Line 2: there is no tool" in refused.text
    assert "- tool: balanse</textarea>" in refused.text
    steps = "[{tool: balance}, {tool: transfer, args: {to: a, amount: 1 USD}}, {tool: balance}]"
    web.reviewer.post(path, edit | {"args.plan": f"steps: {steps}"})
    decide(cast.second_reviewer, run(task))
    for page in (f"/approvals/{pending(run(task)).pk}/", f"/tasks/{task.pk}/"):
        assert re.search(
            "Done.*Current.*Pay 1 USD.*Remaining", open_page(web.reviewer, page).words()
        )


def test_a_plan_is_checked_and_run_from_the_console(web):
    Desk()
    form = {"plan": "steps: [{tool: transfer, args: {to: $input.to, amount: 1 USD}}]", "key": "k"}
    path, input = "/tasks/new/plan/", {"input": '{"to": "acme"}'}
    assert "input has no" in web.maker.post(path, form).text
    assert "The plan is valid" in web.maker.post(path, form | input | {"check": "yes"}).text
    assert web.auditor.post(path, form | input).status_code == 403
    assert not Task.objects.exists()
    (url,) = {web.maker.post(path, form | input).url for _ in range(2)}
    assert url == f"/tasks/{Task.objects.get().pk}/"
