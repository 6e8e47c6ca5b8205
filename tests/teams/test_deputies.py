"""A deputy sees and decides with an absent reviewer's groups, and the two count as one person."""

from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.management import CommandError, call_command
from django.db import DatabaseError

from agentops.accounts import deputies, tokens, users
from agentops.accounts.available_checkers import describe_shortage_for, who_can_decide
from agentops.accounts.callers import THE_SERVER
from agentops.exceptions import Conflict
from approvals.models import Decision
from audit.now import now
from tests.api.conftest import detail
from tests.driving import advance, decide, pending, run, set_policy
from tests.pages import open_page, open_request
from tests.teams.company import TEAMS, add_user, api, browser, caller

DAY = 24 * 3600
TWO_VOTES = "rules: [{name: r, match: {}, then: review, stages: [{group: finance, count: 2}]}]"


def day(number):
    return now().date() + timedelta(days=number)


def delegate(absent="ana", deputy="sam", **days):
    return deputies.name(THE_SERVER, absent, deputy, **{"last_day": day(2)} | days)


def sees(name, task):
    return api(name).get(f"/tasks/{task.pk}").status_code == 200


@pytest.fixture(autouse=True)
def _ana(company):
    add_user("ana", "finance")


def test_a_deputy_decides_and_the_decision_names_both(company):
    task = company.payment()
    delegate()
    page = open_request(browser("sam"), task)
    assert "You decide as the deputy of ana" in page.words("#panel")
    assert "sam for ana approved" in page.send(form="#decide", decision="approve").words("#panel")
    assert run(task).state == "completed"
    fay = api("fay")
    (decision,) = fay.get("/approvals").json()["items"][0]["decisions"]
    assert (decision["by"], decision["deputy_for"]) == ("sam", "ana")
    assert "Approved by sam for ana." in open_page(browser("fay"), "/audit/?q=person:ana").words()
    events = open_page(browser("fay"), "/audit/events/?q=person:ana").words()
    assert "sam, as the deputy of ana, approved it" in events


def test_someone_who_may_decide_in_their_own_right_is_named_alone(company):
    delegate(deputy="fay")
    assert decide(caller("fay"), company.payment()).decisions.get().deputy_for is None


@pytest.mark.parametrize("deputy", ["sam", "fay"])
@pytest.mark.parametrize("is_deputy_first", [True, False])
def test_the_two_count_as_one_vote(company, deputy, is_deputy_first):
    set_policy(TEAMS + TWO_VOTES)
    task = company.payment()
    delegate(deputy=deputy)
    first, second = (deputy, "ana") if is_deputy_first else ("ana", deputy)
    decide(caller(first), task)
    with pytest.raises(Conflict, match="count as one vote"):
        decide(caller(second), task)
    assert second not in who_can_decide(pending(task))


def test_a_vote_that_a_deputy_gave_is_spent_for_good(company):
    set_policy(TEAMS + TWO_VOTES)
    task = company.payment()
    add_user("cy")
    delegate()
    decide(caller("sam"), task)
    delegate(deputy="cy")
    with pytest.raises(Conflict):
        decide(caller("cy"), task)
    deputies.end(THE_SERVER, "ana")
    with pytest.raises(Conflict):
        decide(caller("ana"), task)
    assert decide(caller("fay"), task).status == "approved"


def test_a_deputy_adds_no_voter(company):
    set_policy(TEAMS + TWO_VOTES)
    users.change(THE_SERVER, "fay", active=False)
    delegate()
    assert "and 1 can vote" in describe_shortage_for(pending(company.payment()))


@pytest.mark.parametrize("maker", ["ana", "sam"])
def test_neither_may_be_a_maker(company, maker):
    task = company.payment(on_behalf_of=maker)
    delegate()
    for name in ("ana", "sam"):
        with pytest.raises(PermissionDenied, match="maker of this request"):
            decide(caller(name), task)


def test_the_database_refuses_a_decision_for_a_maker(company):
    approval = pending(company.payment(on_behalf_of="ana"))
    people = {"checker": users.find("sam"), "deputy_for": users.find("ana")}
    with pytest.raises(DatabaseError, match="A maker cannot check"):
        Decision.objects.create(approval=approval, choice="approve", **people)


def test_a_deputy_cannot_pass_it_on(company):
    task = company.payment()
    add_user("cy")
    delegate()
    deputies.name(caller("sam"), "sam", "cy", last_day=day(2))
    assert (sees("sam", task), sees("cy", task)) == (True, False)
    with pytest.raises(PermissionDenied):
        deputies.name(caller("sam"), "ana", "cy", last_day=day(2))
    # Nor as an admin, by making someone else a token of their own.
    add_user("helpdesk-admin", "helpdesk", roles=["admin"])
    with pytest.raises(ValidationError, match="is a deputy in a team"):
        tokens.create(caller("helpdesk-admin"), users.find("sam"))
    with pytest.raises(ValidationError, match="is a deputy in a team"):
        users.change(caller("helpdesk-admin"), "sam", password="a long enough password")


def test_a_deputy_can_decline_and_their_own_admin_can_still_shut_them_out(company):
    add_user("hank", "helpdesk")
    delegate(deputy="hank")
    page = open_page(browser("hank"), "/account/deputy/")
    assert "no longer the deputy of ana" in page.send(form="[id^=decline]", action="end").words()
    delegate(deputy="hank")
    assert not users.change(caller("sam"), "hank", active=False).is_active


def test_a_deputys_edit_makes_the_absent_person_a_maker_too(company):
    task = company.payment()
    delegate()
    decide(caller("sam"), task, "edit", args={"to": "another"})
    deputies.end(THE_SERVER, "ana")
    with pytest.raises(PermissionDenied, match="You are a maker"):
        decide(caller("ana"), run(task))


def test_a_deputy_reviews_but_does_not_start_operate_or_audit(company):
    task, sam = company.payment(), api("sam")
    delegate()
    assert sees("sam", task)
    assert sam.post("/tasks", {"workflow": "pay"}).status_code == 403
    assert sam.post(f"/tasks/{task.pk}/cancel", {}).status_code == 403
    assert sam.post("/breakers/team/payables/trip", {"reason": "x"}).status_code == 404
    assert not open_page(browser("sam"), "/controls/").has("#open-team-payables")
    assert sam.get("/audit", team="payables").json()["items"] == []


def test_it_begins_and_ends_by_itself(company):
    task = company.payment()
    delegate(first_day=day(1), last_day=day(2))
    seen = []
    for _ in range(4):
        seen.append(sees("sam", task))
        advance(DAY)
    assert seen == [False, True, True, False]


@pytest.mark.parametrize("change", [{"active": False}, {"roles": ["auditor"]}, {"groups": []}])
def test_a_deputy_has_no_more_than_the_absent_person_has_now(company, change):
    task = company.payment()
    delegate()
    users.change(THE_SERVER, "ana", **change)
    assert not sees("sam", task)


@pytest.mark.parametrize(
    ("deputy", "days", "error"),
    [
        ("ANA", (0, 1), "their own deputy"),
        ("pay-bot", (0, 1), "pay-bot is not"),
        ("nobody", (0, 1), "no user named"),
        ("sam", (-3, -1), "is over"),
        ("sam", (3, 2), "before the first"),
        ("sam", (0, 400), "up to 366 days"),
    ],
)
def test_a_mistake_is_named(deputy, days, error):
    with pytest.raises(ValidationError, match=error):
        delegate(deputy=deputy, first_day=day(days[0]), last_day=day(days[1]))


def test_a_reviewer_names_and_ends_their_deputy_in_the_console(company):
    task, ana = company.payment(), browser("ana")
    ana.cookies["agentops_zone"] = "Asia/Shanghai"
    page = open_page(ana, "/account/deputy/").send(deputy="sam", last_day="03/04/2030")
    assert "Write a day like 2026-03-31" in page.words()
    assert page.values()["deputy"] == "sam"
    page = page.send(last_day=str(day(3)))
    assert f"until {day(4)} 00:00" in page.words("#delegation")
    assert "You are the deputy of ana" in open_page(browser("sam"), "/").words("#team-banners")
    page.send(form="#delegation", action="end")
    assert not sees("sam", task)
    assert "ana has no deputy" in page.send(form="#delegation", action="end").words()


def test_an_admin_names_one_for_their_own_teams_people(company):
    path = f"/people/{users.find('ana').pk}/deputy/"
    assert browser("sam").post(path, {"deputy": "sam", "last_day": day(1)}).status_code == 403
    open_page(browser("fay"), path).send(deputy="sam", last_day=str(day(1)))
    assert sees("sam", company.payment())


def test_the_api_names_lists_and_ends(company):
    ana, body = api("ana"), {"deputy": "sam", "from": str(day(1)), "until": str(day(2))}
    assert ana.post("/deputies/ana", body).json()["ends_at"].startswith(f"{day(3)}T00:00:00")
    assert [each["user"] for each in api("sam").get("/deputies").json()["items"]] == ["ana"]
    assert ana.post("/deputies/fay", body).status_code == 403
    assert ana.post("/deputies/ana/end", {}).status_code == 200
    assert "no deputy" in detail(ana.post("/deputies/ana/end", {}), 404)
    said = [
        item["sentence"] for item in api("fay").get("/audit/actions", q="deputy").json()["items"]
    ]
    assert said[-1] == "ana named sam as the deputy of ana"


def test_the_command_names_lists_and_ends(company, capsys):
    task = company.payment()
    with pytest.raises(CommandError, match="--until"):
        call_command("user", "delegate", "ana", "--to", "sam")
    call_command("user", "delegate", "Ana", "--to", "sam", "--until", str(day(1)))
    call_command("user", "list")
    assert "team payables; deputy sam from" in capsys.readouterr().out
    assert sees("sam", task)
    call_command("user", "delegate", "ana", "--end")
    assert not sees("sam", task)
