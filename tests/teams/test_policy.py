"""Declaring teams, changing a policy that has them, and managing their people."""

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.management import call_command

from agentops.accounts import tokens, users
from agentops.guards import breakers, change_requests
from agentops.guards.policy import lint, previews, versions
from agentops.guards.policy.parser import parse
from approvals.models import Approval
from tests.driving import beating, run, set_policy, start
from tests.pages import open_page
from tests.teams.company import TEAMS, add_user, api, browser, caller


def preview(source):
    return previews.preview(versions.current(), source)


def warnings(source):
    return " ".join(lint.warnings(parse(source)))


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("teams: {a: {workflows: [x]}}", "groups: it is missing"),
        ("teams: {a: {group: g}}", "Did you mean 'groups'"),
        ("teams: {a b: {groups: g}}", "Line 1: a b: a team's name is"),
        ('teams: {"*": {groups: g}}', "a team's name is"),
        ("teams:\n  a: {groups: g}\n  A: {groups: h}", "Line 3: A: another team has this name"),
        ("teams: {a: {groups: g, tools: t}, b: {groups: h, tools: t}}", "a has t too"),
        ("teams: {a: {groups: g, workflows: w}, b: {groups: h, workflows: w}}", "a has w too"),
        ("teams: [a]", "expected keys with values"),
    ],
)
def test_a_mistake_is_named(source, error):
    with pytest.raises(ValidationError, match=error):
        parse(source)


def test_names_are_read_in_any_case():
    teams = parse(
        "teams: {Payables: {groups: Finance}, 财务: {groups: g}}\noversee: SRE"
    ).policy.all_teams
    assert teams.of_member(["finance", "g"]) == ["payables", "财务"]
    assert teams.seen_by(["sre"]).is_all


def test_slips_get_warnings(company):
    assert warnings(TEAMS) == ""
    assert "Did you mean 'answer'" in warnings(TEAMS.replace("[answer]", "[anwser]"))
    assert "pay fits the patterns of several" in warnings(TEAMS.replace("[answer]", '["*ay"]'))
    assert "only the server can change" in warnings(TEAMS.replace("oversee: [audit]", ""))
    assert "gets its team from its tools" in warnings(TEAMS.replace("[answer]", "[plan]"))


@pytest.mark.parametrize(
    ("match", "group", "blind_to"),
    [
        ("{tool: transfer}", "treasury", None),
        ("{tool: transfer}", "audit", None),
        ("{tool: transfer}", "legal", "payables"),
        ("{tool: refund}", "treasury", "support"),
        ("{tool: refund, workflow: pay}", "treasury", None),
        ("{}", "legal", "payables or support"),
    ],
)
def test_a_stage_whose_group_cannot_see_the_request_gets_a_warning(company, match, group, blind_to):
    rule = f"rules: [{{name: r, match: {match}, then: review, stages: [{{group: {group}}}]}}]"
    found = [text for text in preview(TEAMS + rule).warnings if "cannot see" in text]
    assert len(found) == bool(blind_to)
    assert all(f"not in the team {blind_to}, so" in text for text in found)


def test_only_overseers_propose_and_approve_a_change(company):
    change = {"source": TEAMS + "min_confidence: 0.5", "reason": "why"}
    assert api("fay").post("/policy", change).status_code == 403
    assert browser("fay").get("/controls/policy/edit/").status_code == 403
    request = api("olga").post("/policy", change).json()["approval"]
    assert request["team"] is None
    path = f"/approvals/{request['id']}/decisions"
    decision = {"decision": "approve", "digest": request["digest"]}
    assert api("fay").post(path, decision).status_code == 404
    assert "access to all teams, and 0" in open_page(browser("olga"), request["url"]).words()
    add_user("otto", "audit", roles=["operator"])
    assert api("otto").post(path, decision).json()["status"] == "approved"


def test_whoever_approves_the_first_teams_may_lose_sight_of_the_request(company):
    set_policy("{}")
    request = change_requests.propose_policy(caller("fay"), TEAMS, "two departments")
    page = open_page(browser("sam"), f"/approvals/{request.pk}/")
    assert "The work of payables help-bot, sam" in page.words("#access")
    page = page.send(decision="approve", form="#decide")
    assert (page.status, page.address) == (200, "/controls/policy/")
    assert Approval.objects.get().status == "approved"


def test_the_preview_shows_who_gains_and_who_loses(company):
    moved = TEAMS.replace("[finance, treasury]", "[helpdesk]")
    assert preview(moved).access == [
        {"work": "The work of payables", "gain": ["help-bot", "sam"], "lose": ["fay", "pay-bot"]}
    ]
    (change,) = preview(TEAMS.replace("[answer]", "[answer, pay]")).access
    assert "pay, which would move from the team payables to the team support" in change["work"]
    assert (change["gain"], change["lose"]) == (["help-bot", "sam"], ["fay", "pay-bot"])
    assert preview("{}").access[0]["gain"] == ["fay", "help-bot", "pay-bot", "sam"]
    assert preview(TEAMS + "min_confidence: 0.1").access == []


def test_the_preview_says_what_becomes_of_open_tasks(company):
    set_policy("{}")
    company.payment()
    api("pay-bot").post("/calls", {"tool": "shell"})
    first_teams = preview(TEAMS.replace("[transfer]", "[transfer, shell]"))
    assert first_teams.warnings[-2:] == [
        "Open tasks of shell keep no team: 1. Everyone would see them. "
        "Their calls of the tools of the team payables would be denied.",
        "Open tasks of pay keep no team: 1. Everyone would see them.",
    ]
    assert first_teams.differences == []


def test_the_preview_says_what_a_renamed_team_would_leave_behind(company):
    breakers.trip(caller("fay"), "team", "payables", "fraud")
    said = " ".join(preview(TEAMS.replace("payables", "creditors")).warnings)
    assert "The team payables would be gone" in said
    assert "The team payables is stopped" in said
    assert preview(TEAMS + "min_confidence: 0.1").warnings == []


def test_a_member_reads_only_their_own_part_of_the_policy(company):
    rules = "rules: [{name: both, match: {tool: [transfer, reply]}, then: deny}, "
    rules += """{name: by condition, match: {when: 'team == "payables"'}, then: deny}, """
    rules += """{name: by pattern, match: {tool: "trans*"}, then: deny}, """
    set_policy(TEAMS + rules + "{name: theirs, match: {workflow: pay}, then: deny}]\n")
    policy = parse(api("sam").get("/policy").json()["source"]).policy
    assert list(policy.teams) == ["support"]
    assert [(rule.name, rule.match.tool) for rule in policy.rules] == [("both", ("reply",))]
    assert api("olga").get("/policy").json()["source"] == versions.current().source


def test_an_admin_cannot_get_into_another_team(company):
    sam = caller("sam")
    for group in ("finance", "audit"):
        with pytest.raises(ValidationError, match="another admin has to give it"):
            users.change(sam, "sam", groups=["helpdesk", group])
        with pytest.raises(ValidationError, match="another admin has to give it"):
            users.add(sam, "new", ["reviewer"], groups=[group])
    for name in ("fay", "olga"):
        with pytest.raises(PermissionDenied):
            users.change(sam, name, password="a long enough password")
        with pytest.raises(PermissionDenied):
            tokens.create(sam, users.find(name))
    assert users.add(sam, "new", ["reviewer"], groups=["helpdesk"]).groups == ["helpdesk"]
    page = open_page(browser("sam"), "/people/")
    assert page.words("#people table:first-child tbody a") == "help-bot new sam"
    assert "3 more users have access to other teams" in page.words()


def test_the_switcher_narrows_lists_and_allows_nothing(company):
    payment, _ = company.payment(), run(start(company.answer))
    olga = browser("olga")
    page = open_page(olga, "/approvals/")
    assert page.words("#team-choices") == "All teams payables 1 to decide support 1 to decide"
    page = page.send(form="#teams", team="support")
    assert page.address == "/approvals/"
    for path in ("/", "/approvals/", "/tasks/", "/audit/"):
        words = open_page(olga, path).words()
        assert "Reply hello" in words
        assert "acme" not in words
    for path in (f"/tasks/{payment.pk}/", f"/audit/?q=task:{payment.pk}"):
        assert "acme" in open_page(olga, path).words()
    assert "acme" in page.send(form="#teams", team="").words()

    sam = browser("sam")
    assert not open_page(sam, "/").has("#teams")
    assert sam.post("/team/", {"team": "payables"}).status_code == 404


@pytest.mark.parametrize(("groups", "is_warned"), [(["audit"], False), (["finance"], True)])
def test_doctor_warns_if_no_admin_oversees_the_teams(db, capsys, groups, is_warned):
    add_user("ada", *groups, roles=["admin"])
    add_user("otto", "audit", roles=["operator"])
    beating()
    call_command("doctor")
    assert "No admin oversees" not in capsys.readouterr().out
    set_policy(TEAMS)
    call_command("doctor")
    assert ("No admin oversees" in capsys.readouterr().out) == is_warned
