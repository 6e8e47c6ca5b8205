"""A tool, a limit or a breaker that two teams share hands nothing from one to the other."""

import pytest

from agentops import Retry, Transient, tool
from agentops.accounts.callers import THE_SERVER
from agentops.guards import breakers, kill_switch
from agentops.health import alerts
from agentops.notify import channels, notices
from agentops.notify.models import Notice
from agentops.tasks.models import Task
from agentops.web import circumstances
from audit.models import Event
from tests.driving import begin, decide, pending, raising, run, run_all, set_policy, usd
from tests.pages import open_page, open_request
from tests.teams.company import TEAMS, api, browser, caller

PREFIXES = {"payables": "pay", "support": "answer", "": "other"}
WIDER = TEAMS.replace("[answer]", '["answer*"]')


@pytest.fixture(autouse=True)
def _any_answer(company):
    set_policy(WIDER)


def as_team(team, body):
    name = f"{PREFIXES[team]}_{Task.objects.count()}"
    return run(begin(lambda run: body(), name=name))


def refund(company, team, order="A-1", amount=5):
    return as_team(team, lambda: company.refund(order, usd(amount)))


def test_the_same_unique_call_of_another_team_goes_to_a_person_without_its_result(company):
    first, second = refund(company, "payables"), refund(company, "support")
    assert pending(second).reasons == [
        "Another team has a call for the same order. Ask them first."
    ]
    assert company.refunded == ["A-1"]
    decide(caller("sam"), second)
    assert (first.result, run(second).result) == ("refund-1", "refund-2")


def test_a_unique_result_is_shared_within_a_team_and_from_work_of_no_team(company):
    assert [refund(company, "payables").result for _ in range(2)] == ["refund-1"] * 2
    assert [refund(company, team, "B").result for team in ("", "support")] == ["refund-2"] * 2
    assert refund(company, "").waiting_for == "approval"


def test_a_last_good_result_stays_with_its_team(company):
    fail = raising()

    @tool(effect="read", last_good=3600, retry=Retry(attempts=1))
    def rate() -> str:
        return fail() or "of payables"

    as_team("payables", rate)
    fail = raising(Transient("down"), Transient("down"))
    assert as_team("payables", rate).result == "of payables"
    assert as_team("support", rate).state == "failed"


def test_a_payee_that_only_another_team_knows_is_new(company):
    set_policy(WIDER + "rules: [{name: new, match: {first_seen: amount}, then: review}]")
    first = refund(company, "payables")
    decide(caller("fay"), first)
    run(first)
    assert refund(company, "payables", "B").state == "completed"
    assert refund(company, "support", "C").waiting_for == "approval"


def test_a_shared_limit_counts_both_teams_and_shows_each_its_own_part(company):
    set_policy(WIDER + "limits: [{name: all, tool: refund, amount: 100 USD, per: day}]")
    refund(company, "payables", amount=77)
    refund(company, "support", "B", amount=11)
    over = refund(company, "support", "C", amount=20)
    (use,) = circumstances.of_request(pending(over)).limit_uses
    assert (use.before, use.after, use.fits) == ("11 USD", "31 USD", False)
    assert "Other teams use it too" in open_request(browser("sam"), over).words()
    for name, figures in {"sam": ["11", None], "olga": ["88", "12"]}.items():
        (limit,) = api(name).get("/limits").json()["items"]
        assert [limit["used"], limit["remaining"]] == figures


def test_a_limit_and_a_rule_can_go_by_team(company):
    limits = "limits: [{name: each, tool: refund, amount: 100 USD, per: day, by: team}]\n"
    set_policy(WIDER + limits + """rules: [{name: n, match: {when: 'team == ""'}, then: deny}]""")
    assert refund(company, "payables", "A", 77).state == "completed"
    assert refund(company, "support", "B", 77).state == "completed"
    assert refund(company, "support", "C", 77).waiting_for == "approval"
    assert "denies" in refund(company, "", "D").error


def test_an_unusual_amount_holds_only_its_own_teams_plans(company):
    set_policy(WIDER + "breakers: {amount_history: 1}")

    def plan(name, order, amount):
        step = {"tool": "refund", "args": {"order": order, "amount": f"{amount} USD"}}
        return run(Task(pk=api(name).post("/plans", {"plan": {"steps": [step]}}).json()["id"]))

    plan("pay-bot", "A", 1)
    assert plan("pay-bot", "B", 500).waiting_for == "approval"
    assert plan("pay-bot", "C", 1).waiting_for == "breaker"
    assert plan("help-bot", "D", 500).state == "completed"
    assert {each["state"] for each in api("sam").get("/breakers").json()["items"]} == {"closed"}


def test_a_teams_operator_stops_and_resumes_that_team_alone(company):
    fay, why = api("fay"), {"reason": "wrong file"}
    assert api("sam").post("/breakers/team/payables/trip", why).status_code == 404
    assert fay.post("/breakers/team/payables/trip", why).status_code == 200
    held = refund(company, "payables")
    assert held.waiting_for == "breaker"
    assert [refund(company, team, team).state for team in ("support", "")] == ["completed"] * 2
    assert "team payables is stopped" in fay.get(f"/tasks/{held.pk}/calls").text
    assert api("sam").post("/breakers/team/payables/reset", why).status_code == 404
    fay.post("/breakers/team/payables/reset", why)
    assert run_all(held).state == "completed"
    said = [item["sentence"] for item in fay.get("/audit/actions", kind="breaker").json()["items"]]
    assert said == ["fay resumed the team payables", "fay stopped the team payables"]


def test_a_stopped_team_gets_no_fallback_and_no_go_ahead(company):
    set_policy(WIDER + "tools: {shell: {category: internal}}")
    spare = tool(name="spare", effect="read")(lambda: "spare")
    main = tool(name="main", effect="read", fallback=spare)(lambda: "main")
    breakers.trip(caller("olga"), "tool", "main", "down")
    breakers.trip(caller("sam"), "team", "support", "drill")
    assert "team support" in as_team("support", main).waiting_note
    assert api("help-bot").post("/calls", {"tool": "shell"}).json()["status"] == "held"
    assert api("pay-bot").post("/calls", {"tool": "shell"}).json()["status"] == "ready"


def test_a_team_is_stopped_and_resumed_in_the_console(company):
    fay = browser("fay")
    page = open_page(fay, "/controls/").send(form="#team-payables", reason="drill", action="trip")
    assert "The team payables is stopped. Stopped by fay: drill" in page.words("#team-banners")
    assert open_page(browser("sam"), "/").words("#team-banners") == ""
    page = page.send(form="#team-payables", reason="over", action="reset")
    assert page.words("#team-banners") == ""


def test_resuming_a_team_during_a_halt_does_not_claim_that_it_is_at_work(company):
    channels.add(THE_SERVER, "all", "http://127.0.0.1/hook", is_webhook=True, team="*")
    breakers.trip(caller("fay"), "team", "payables", "drill")
    kill_switch.trip(caller("sam"), "fraud")
    page = open_page(browser("fay"), "/controls/")
    page = page.send(form="#team-payables", reason="over", action="reset")
    assert "The team payables is resumed. Its stop no longer holds any task." in page.words()
    notices.queue(list(Event.objects.filter(action="breaker.closed")))
    assert (
        Notice.objects.get().text == "The team payables is no longer stopped. Resumed by fay: over"
    )


def test_any_operator_halts_everyone_and_sees_only_their_own_attempts(company):
    set_policy(WIDER + "tools: {shell: {category: internal}}")
    calls = {
        name: api(name).post("/calls", {"tool": "shell", "claimant": "a"}).json()["id"]
        for name in ("pay-bot", "help-bot")
    }
    assert [str(a.step.task_id) for a in kill_switch.trip(caller("sam"), "x")] == [
        calls["help-bot"]
    ]
    assert refund(company, "payables").waiting_for == "kill_switch"
    recorded = Event.objects.filter(action="kill_switch.left_in_flight", team="payables").get()
    assert recorded.body["in_flight"] == [{"task": calls["pay-bot"], "tool": "shell"}]
    assert "only your teams' calls" in open_page(browser("sam"), "/controls/release/").words()


def test_counts_leave_out_other_teams(company):
    def counts():
        sam = browser("sam")
        parts = {"/": "#health .tiles, #flow tr:nth-child(4), #pending-count", "/tasks/": "#tasks"}
        parts |= {"/approvals/": "#inbox", "/catalogue/": "#tools", "/controls/": "#controls"}
        words = [open_page(sam, path).words(selector) for path, selector in parts.items()]
        words.append(open_page(sam, "/audit/?q=kind:call").words("#total, .facets"))
        gauges = api("sam").client.get("/metrics").text.splitlines()
        return words + [line for line in gauges if "_age_" not in line]

    before = counts()
    paid, _ = company.payment(), company.payment(to="other")
    decide(caller("fay"), paid)
    run(paid)
    refund(company, "payables")
    breakers.trip(caller("fay"), "team", "payables", "drill")
    refund(company, "payables", "B")
    assert counts() == before


def test_each_team_has_its_own_alert_on_its_figures(company):
    for _ in range(10):
        as_team("payables", lambda: 1 / 0)
    alerts.watch()
    (alert,) = alerts.open_alerts(caller("fay").visible_teams)
    assert alert.text == "Task success: 0% of the last hour's 10 tasks. Team: payables."
    assert "All 10" in open_page(browser("olga"), alert.path).words("#tab-all")
    assert not alerts.open_alerts(caller("sam").visible_teams)
    assert browser("sam").post(f"/controls/alerts/{alert.pk}/").status_code == 404


def test_a_channel_hears_its_team_or_what_its_group_sees(company):
    whose = {
        "team": {"team": "Payables"},
        "all": {"team": "*"},
        "overseers": {"group": "audit"},
        "group": {"group": "treasury"},
        "other": {"team": "support"},
        "plain": {},
    }
    for name, options in whose.items():
        channels.add(THE_SERVER, name, "http://127.0.0.1/hook", is_webhook=True, **options)
    refund(company, "payables")
    notices.queue(list(Event.objects.all()))
    heard = Notice.objects.filter(action="task.completed")
    assert {notice.channel_id for notice in heard} == {"team", "all", "overseers", "group"}
    assert heard.first().data["team"] == "payables"


def test_an_export_says_which_teams_it_covers(company):
    company.payment()
    assert '"visible_teams": "support"' in api("sam").get("/audit/export").getvalue().decode()


def test_a_team_cannot_ask_to_release_the_halt_of_someone_who_sees_more(company):
    kill_switch.trip(caller("fay"), "fraud")
    assert api("sam").post("/kill-switch/release", {"reason": "x"}).status_code == 403
    assert (
        "fay sees teams that you do not" in open_page(browser("sam"), "/controls/release/").words()
    )
    for name in ("fay", "olga"):
        assert api(name).post("/kill-switch/release", {"reason": "x"}).status_code == 202
