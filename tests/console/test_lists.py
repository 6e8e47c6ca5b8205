"""The inbox and the task list: their order, their filters, and acting on several rows."""

import pytest

from agentops import workflow
from agentops.console import filters
from approvals.models import Approval
from tests.driving import (
    Desk,
    advance,
    begin,
    decide,
    fresh,
    pending,
    run,
    set_policy,
    start,
    tick,
    usd,
)
from tests.pages import open_page, open_request


@pytest.fixture
def tasks(cast):
    desk = Desk()
    return [
        run(start(desk.pay, by, to=to))
        for to, by in [("acme", cast.agent), ("100%", cast.agent), ("birch", cast.maker)]
    ]


def picks(*tasks):
    return [f"{pending(task).pk} {pending(task).digest}" for task in tasks]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("q=ACME+pay", 1),
        ("q=%25", 1),
        ("q=transfer", 3),
        ("q=%00", 400),
        ("maker=Agent", 2),
        ("maker=x", 0),
        ("kind=outcome", 0),
        ("overdue=on", 0),
        ("kind=x", 400),
    ],
)
def test_the_inbox_has_filters(web, tasks, query, found):
    page = web.reviewer.get(f"/approvals/?{query}")
    assert (len(page.context["rows"]) if page.status_code == 200 else page.status_code) == found
    assert ("No request matches" in page.text) == (found == 0)


def test_overdue_requests_can_be_picked_out(web, tasks):
    advance(25 * 3600)
    tick()
    assert len(web.reviewer.get("/approvals/?overdue=on").context["rows"]) == 3


def test_a_bulk_rejection_is_confirmed_with_a_count_and_needs_a_reason(web, tasks):
    form = {"approval": picks(*tasks[:2]), "back": "tab=pending&q=pay"}
    assert "Reject 2 requests?" in web.reviewer.post("/approvals/reject/", form).text
    form |= {"confirmed": "yes", "decision": "approve"}
    assert "Say why" in web.reviewer.post("/approvals/reject/", form).text
    done = web.reviewer.post("/approvals/reject/", form | {"comment": "Duplicates"})
    assert done.url == "/approvals/?tab=pending&q=pay"
    assert [run(task).state for task in tasks] == ["failed", "failed", "waiting"]


def test_a_bulk_rejection_passes_over_what_has_changed_or_is_ones_own(web, tasks, cast):
    form = {"approval": picks(*tasks), "confirmed": "yes", "comment": "Duplicates"}
    decide(cast.reviewer, tasks[0], "edit", args={"to": "cedar"})
    page = web.maker.post("/approvals/reject/", form, follow=True).text
    assert all(
        text in page
        for text in ("Rejected: 1 of 3", "not the one that you were shown", "You are a maker")
    )
    assert Approval.objects.get(status="rejected").task == tasks[1].pk


def test_a_decision_leads_onward_and_not_back_to_one_that_was_passed_over(web, tasks):
    done = open_request(web.reviewer, tasks[1]).send(decision="approve")
    assert done.link("[rel=next]") == f"/approvals/{pending(tasks[2]).pk}/"


def test_the_inbox_has_the_soonest_deadline_first(web):
    set_policy("rules: [{name: r, match: {amount_over: 99 USD}, then: review, timeout: 1h}]")
    desk = Desk()
    tasks = [run(start(desk.pay, amount=usd(amount))) for amount in (1, 100)]
    rows = web.reviewer.get("/approvals/").context["rows"]
    assert [row.approval.task for row in rows] == [task.pk for task in tasks[::-1]]


def test_stuck_work_comes_before_older_routine_requests_on_every_page_of_the_inbox(web):
    desk = Desk()
    for number in range(51):
        run(start(desk.pay, to=f"payee-{number}"))
    run(begin(lambda run: run.escalate("The bank's file is unreadable")))
    first = open_page(web.operator, "/approvals/?tab=pending")
    second = open_page(web.operator, first.link(".more a"))
    assert first.words("tbody tr:first-child .main a") == "Stuck: The bank's file is unreadable"
    assert second.words(".main a") == "Pay 90 USD to payee-49 Pay 90 USD to payee-50"
    assert "unreadable" in open_page(web.operator, "/").words("#overview > :first-child")


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("INV-7", ["Settle INV-7"]),
        ("ALICE", ["Settle INV-7"]),
        ("settle bob", ["Settle INV-8"]),
        ("receipt-2", ["Settle INV-8"]),
        ("settling", ["Settle INV-8", "Settle INV-7"]),
        ("alice bob", []),
        ("100% _ ---- 李", []),
    ],
)
def test_tasks_are_found_by_their_title_workflow_payee_or_receipt(web, words, found):
    desk = Desk(category="internal")

    @workflow(summary="Settle {number}")
    def settling(run, number: str):
        desk.transfer({"INV-7": "alice", "INV-8": "bob"}[number], usd(5))

    for number in ("INV-7", "INV-8"):
        run(start(settling, number=number))
    assert [
        task.title for task in web.reviewer.get("/tasks/", {"q": words}).context["page"].items
    ] == found


def test_a_search_that_was_cut_short_says_so(web, tasks, monkeypatch):
    assert "very common" not in web.reviewer.get("/tasks/?q=transfer").text
    monkeypatch.setattr(filters, "MAX_EVENTS_PER_WORD", 1)
    assert "very common" in web.reviewer.get("/tasks/?q=transfer").text


def test_tasks_are_paused_and_cancelled_in_bulk(web, tasks):
    def act(action, chosen, **more):
        form = {"action": action, "task": [task.pk for task in chosen]} | more
        return web.operator.post("/tasks/act/", form, follow=True).text

    assert "Paused: 1 of 1" in act("pause", tasks[:1], confirmed="yes", reason="A second look")
    assert fresh(tasks[0]).pause == "Paused by operator: A second look"
    assert "Pause 2 tasks?" in act("pause", tasks)
    assert not fresh(tasks[1]).pause
    act("cancel", tasks[1:], confirmed="yes")
    assert [run(task).state for task in tasks] == ["waiting", "cancelled", "cancelled"]


def test_a_task_is_found_by_the_start_of_its_id(web, tasks):
    found = web.auditor.get("/tasks/", {"id": f" {str(tasks[1].pk)[:8].upper()}"})
    assert found.context["page"].items == [tasks[1]]
    assert web.auditor.get("/tasks/", {"q": str(tasks[1].pk)[:8]}).context["total"] == 1
    assert "Give an id" in web.auditor.get("/tasks/", {"id": "pay"}).text


def test_a_decision_leads_on_within_the_filter(web, tasks):
    link = f"/approvals/{pending(tasks[0]).pk}/?q=c"
    assert link in web.reviewer.get("/approvals/?q=c").text
    done = open_page(web.reviewer, link).send(decision="approve")
    assert done.link("[rel=next]") == f"/approvals/{pending(tasks[2]).pk}/?q=c"


def test_a_request_that_reaches_my_stage_waits_behind_the_count(client, member):
    stages = "[{group: finance}, {group: treasury}]"
    set_policy(f"rules: [{{name: two, match: {{}}, then: review, stages: {stages}}}]")
    desk = Desk()
    older, newer = (run(start(desk.pay, to=to)) for to in "ab")
    decide(finance := member("financier", "finance"), newer)
    client.force_login(member("treasurer", "treasury").user)
    shown = {"shown_at": client.get("/approvals/").context["shown_at"]}
    decide(finance, older)
    assert client.get("/approvals/", shown).context["new_count"] == 1


@pytest.mark.parametrize("name", ["id", "parent", "state", "waiting_for", "outcome", "range"])
def test_an_invalid_task_filter_is_refused_by_name(web, name):
    page = web.auditor.get("/tasks/", {name: "null"})
    assert page.status_code == 400
    assert f"{name}: " in page.text


def test_the_tabs_count_every_state_while_one_is_chosen(web, tasks):
    page = web.auditor.get("/tasks/", {"state": "completed"})
    assert page.context["page"].items == []
    assert dict(page.context["states"]) == {"waiting": 3, "completed": 0}


def test_inbox_tabs(cast, web, desk):
    run(start(desk.pay, cast.maker))
    run(start(desk.pay, to="other"))
    decide(cast.reviewer, run(start(desk.pay, to="done")))

    def listed(tab):
        return [
            row.approval.args["to"]
            for row in web.maker.get("/approvals/", {"tab": tab}).context["rows"]
        ]

    assert [listed(tab) for tab in ("mine", "pending", "made", "decided")] == [
        ["other"],
        ["acme", "other"],
        ["acme"],
        ["done"],
    ]
