"""Which team a task gets, who may start it, and what it may use."""

import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from agentops import Denied, Run, workflow
from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER
from agentops.sdk.errors import DefinitionError
from agentops.tasks import rerun, schedules
from agentops.tasks.models import Task
from approvals.models import Approval
from audit.models import Event
from tests.api.conftest import detail
from tests.driving import advance, begin, decide, pending, run, run_all, set_policy, start, usd
from tests.pages import open_page
from tests.teams.company import TEAMS, add_user, api, browser, caller

TRANSFER = {"tool": "transfer", "args": {"to": "acme", "amount": "1 USD"}}
REPLY = {"tool": "reply", "args": {"text": "hi"}}
REFUND = {"tool": "refund", "args": {"order": "A", "amount": "1 USD"}}


def plan(name, *steps):
    return api(name).post("/plans", {"plan": {"steps": steps}})


def test_a_team_that_owns_all_other_workflows_does_not_block_the_start_page(company):
    set_policy(TEAMS.replace('["pay*"]', '["*"]'))
    sam = browser("sam")
    assert open_page(sam, "/tasks/new/").words("main tbody") == "Answer"
    assert sam.get("/tasks/new/?workflow=pay").status_code == 403


def test_a_task_its_request_and_its_events_have_the_workflows_team(company):
    task = company.payment()
    assert task.team == "payables"
    assert pending(task).team == "payables"
    assert set(Event.objects.filter(task=task.pk).values_list("team", flat=True)) == {"payables"}


@pytest.mark.parametrize("path", ["/tasks", "/approvals", "/audit", "/audit/actions"])
def test_lists_give_the_team_and_filter_by_it(company, path):
    company.payment()
    run(start(company.answer))
    olga = api("olga")
    assert {item["team"] for item in olga.get(path).json()["items"]} >= {"payables", "support"}
    assert {item["team"] for item in olga.get(path, team="Support").json()["items"]} == {"support"}
    assert api("sam").get(path, team="payables").json()["items"] == []


def test_work_of_no_team_is_everyones(company):
    task = run(begin(lambda run: company.refund("A", usd(20_000)), caller("pay-bot")))
    assert api("sam").get(f"/tasks/{task.pk}").json()["team"] is None
    decide(caller("sam"), task)
    assert run(task).state == "completed"


def test_another_teams_work_is_not_found(company):
    task, sam = company.payment(), api("sam")
    approval, event = pending(task), Event.objects.filter(task=task.pk).first()
    for path in (f"/tasks/{task.pk}", f"/approvals/{approval.pk}", f"/audit/tasks/{task.pk}"):
        assert sam.get(path).status_code == 404
    assert sam.get("/audit/export", task=task.pk, format="evidence").status_code == 404
    assert browser("sam").get(f"/audit/events/{event.pk}/").status_code == 404
    with pytest.raises(PermissionDenied, match="team that you are not in"):
        decide(caller("sam"), task)


def test_only_members_and_overseers_start_a_teams_workflow(company):
    assert "team that you are not in" in detail(api("sam").post("/tasks", {"workflow": "pay"}), 403)
    assert browser("sam").get("/tasks/new/?workflow=pay").status_code == 403
    for name in ("pay-bot", "olga"):
        assert api(name).post("/tasks", {"workflow": "pay"}).json()["team"] == "payables"


def test_another_teams_tool_is_refused_by_every_route(company):
    bot = api("help-bot")
    assert plan("help-bot", REPLY, {"tool": "transfer"}).status_code == 403
    assert bot.post("/calls", {"tool": "transfer"}).status_code == 403
    assert "team that you are not in" in bot.mcp("tools/call", name="transfer").text
    assert not Task.objects.exists()


def test_a_plan_gets_the_team_of_its_tools_or_else_of_its_submitter(company):
    add_user("both", "finance", "helpdesk", roles=["agent"])
    assert plan("both", REFUND, TRANSFER).json()["team"] == "payables"
    assert plan("olga", REPLY).json()["team"] == "support"
    assert plan("help-bot", REFUND).json()["team"] == "support"
    assert plan("both", REFUND).json()["team"] is None
    assert "payables and support" in detail(plan("both", TRANSFER, REPLY), 422)


def test_an_outside_call_gets_its_team_in_the_same_way(company):
    set_policy(TEAMS.replace("[reply]", '[reply, "crm.*"]'))
    assert api("pay-bot").post("/calls", {"tool": "crm.delete"}).status_code == 403
    for name, called in (("olga", "crm.delete"), ("help-bot", "shell")):
        call = api(name).post("/calls", {"tool": called}).json()
        assert Task.objects.get(pk=call["id"]).team == "support"


def test_an_agent_that_has_left_the_team_can_report_but_not_claim(company):
    set_policy(TEAMS + "tools: {shell: {category: internal}}")
    bot = api("help-bot")
    claimed = bot.post("/calls", {"tool": "shell", "claimant": "a"}).json()
    call, key = {"tool": "shell", "args": {"n": 2}}, {"Idempotency-Key": "k"}
    ready = bot.post("/calls", call, **key).json()
    users.change(THE_SERVER, "help-bot", groups=[])
    assert bot.post(f"/calls/{ready['id']}/claim", {}).status_code == 404
    assert bot.post("/calls", call | {"claimant": "b"}, **key).status_code == 404
    assert bot.post(f"/calls/{claimed['id']}/report", {"result": 1}).status_code == 200


@pytest.mark.parametrize("name", ["answer_more", "no_team"])
def test_the_gate_denies_another_teams_tool_before_its_hooks_run(company, name):
    set_policy(TEAMS.replace("[answer]", '["answer*"]'))
    checked = []
    company.transfer.check(lambda to: checked.append(to) or True)
    task = run(begin(lambda run: company.transfer("acme", usd(1)), name=name))
    assert "belongs to a team that this task is not in" in task.error
    assert task.steps.get().error_kind == "Denied"
    assert (checked, company.paid, Approval.objects.count()) == ([], [], 0)


def test_a_child_has_its_parents_team_and_cannot_be_another_teams_workflow(company):
    shared = workflow(name="shared")(lambda run: None)

    def parent(run):
        run.spawn(shared, {})
        with pytest.raises(Denied, match="answer belongs to a team"):
            run.spawn(company.answer, {})

    task = run_all(begin(parent, name="pay_all"))
    assert task.state == "completed"
    assert [(child.workflow, child.team) for child in task.children.all()] == [
        ("shared", "payables")
    ]


def test_a_task_from_before_its_workflow_had_a_team_still_finishes(company):
    set_policy("{}")
    task = company.payment()
    set_policy(TEAMS)
    decide(caller("fay"), run(task))
    assert run(task).state == "completed"
    assert run(task).team == ""


def test_a_rerun_keeps_the_team_and_is_no_way_to_start_another_teams_workflow(company):
    set_policy("{}")
    failing = workflow(name="pay_badly")(lambda run: 1 / 0)
    old = run(start(failing))
    set_policy(TEAMS)
    with pytest.raises(PermissionDenied):
        rerun.rerun(caller("sam"), old.pk)
    assert rerun.rerun(caller("fay"), run(start(failing)).pk).team == "payables"


def test_a_schedule_starts_its_teams_task_and_hides_another_teams_result(company):
    workflow(name="pay_daily", schedule="0 7 * * *")(lambda run: "result")
    for policy in (TEAMS, TEAMS, TEAMS.replace("[answer]", "[pay_daily]")):
        set_policy(policy)
        schedules.fire_due()
        advance(24 * 3600)
        schedules.fire_due()
        run_all()
    first, second, third = Task.objects.order_by("slot")
    assert [task.team for task in (first, second, third)] == ["payables", "payables", "support"]
    assert (second.previous, third.previous) == (first, None)


def test_a_workflow_that_fits_the_patterns_of_two_teams_is_not_started(company):
    set_policy(TEAMS.replace("[answer]", '["*ay"]'))
    with pytest.raises(ValidationError, match="several teams"):
        start(company.pay)


def test_a_pattern_takes_in_no_built_in_workflow(company):
    set_policy(TEAMS.replace('"pay*"', '"*"'))
    assert plan("help-bot", REPLY).json()["team"] == "support"


def test_an_agents_model_goes_with_its_agent(company, office):
    set_policy(TEAMS.replace("[answer]", "[clerk]").replace("[transfer]", '["*"]'))
    assert run(office.start("Done.")).state == "completed"
    assert "clerk.model" in api("sam").get("/tools").text
    assert "clerk.model" not in api("fay").get("/tools").text


def test_an_internal_workflow_starts_only_as_a_child_or_on_its_schedule(cast, web):
    @workflow(internal=True, schedule="0 7 * * *")
    def helper(run: Run) -> None: ...

    assert "is internal" in detail(api("agent").post("/tasks", {"workflow": "helper"}), 403)
    with pytest.raises(PermissionDenied):
        start(helper)
    assert web.operator.get("/tasks/new/?workflow=helper").status_code == 403
    assert "Helper" not in open_page(web.operator, "/tasks/new/").words()
    schedules.fire_due()
    advance(24 * 3600)
    schedules.fire_due()
    run_all(begin(lambda run: run.join([run.spawn(helper, {})])))
    assert [task.state for task in Task.objects.filter(workflow="helper")] == ["completed"] * 2


def test_internal_has_to_be_true_or_false():
    with pytest.raises(DefinitionError, match="internal must be True or False"):
        workflow(name="helper", internal="no")(lambda run: None)


def test_a_users_own_tests_can_check_teams(company, engine):
    task = engine.run(company.pay)
    assert task.team == "payables"
    assert task.is_seen_by("Treasury")
    assert not task.is_seen_by("helpdesk")
    task.approve()
    assert task.state == "completed"
    assert engine.run(workflow(name="helper", internal=True)(lambda run: 7)).result == 7
