import json

import pytest

from agentops import Money, Permanent, tool
from agentops.accounts import tokens
from agentops.accounts.callers import THE_SERVER
from agentops.guards import change_requests, kill_switch
from agentops.tasks import pruning
from audit.models import Event
from tests.api_client import Api
from tests.audit.conftest import found, listed
from tests.driving import (
    Desk,
    advance,
    begin,
    decide,
    pending,
    run,
    set_policy,
    start,
    start_calling,
    usd,
)
from tests.pages import open_page, open_request

SIMILAR = "A similar call was made recently: Pay 90 USD to acme (done, cannot be undone)."


def pay(cast, desk, **input):
    task = run(start(desk.pay, cast.agent, **input))
    decide(cast.second_reviewer, task)
    return run(task)


def last_shown():
    return Event.objects.filter(body__contains='"shown"').latest("pk").body["shown"]


def texts(warnings):
    return [each["text"] for each in warnings]


def story_of(client, task):
    found = open_page(client, f"/audit/?q=kind:call+task:{task.pk}")
    return open_page(client, found.link("#actions a"))


def test_the_auditor_sees_what_the_reviewer_saw_after_the_task_is_pruned(cast, web, desk):
    set_policy("limits: [{name: daily, amount: 150 USD, per: day}]")
    pay(cast, desk)

    def flow(run):
        with run.because("The invoice is due", confidence=0.95):
            desk.transfer("acme", usd(90))

    task, twin = run(begin(flow, cast.agent)), run(start(desk.pay, cast.agent))
    request = open_request(web.reviewer, task)
    on_the_page = [each.text for each in request.html.select("#warnings strong")]
    assert len(on_the_page) == 2
    request.send(decision="approve", comment="It is another order")
    decide(cast.reviewer, twin, "reject", comment="a duplicate")
    run(task)
    advance(31 * 86400)
    pruning.prune()
    assert not task.steps.exists()

    assert "Approved with 2 warnings" in open_page(web.auditor, "/audit/?q=another").words(
        "#actions"
    )
    story = story_of(web.auditor, task)
    assert story.words("#decisions h2") == "What reviewer saw"
    assert [each.text for each in story.html.select("[data-warning]")] == on_the_page
    assert story.words(".limit-uses tbody") == request.words(".limit-uses tbody")
    assert story.words(".as-shown li") == request.words("#reasons li")
    assert "The invoice is due Confidence 0.95" in story.words(".as-shown")
    assert SIMILAR in open_page(web.auditor, f"/audit/tasks/{task.pk}/").words("#story")


def test_a_warning_that_came_up_after_the_page_was_drawn_is_not_said_to_have_been_seen(
    cast, web, desk
):
    task = run(start(desk.pay, cast.agent))
    request = open_request(web.reviewer, task)
    pay(cast, desk)
    request.send(decision="approve")
    assert last_shown()["warnings"] == []
    assert story_of(web.auditor, task).words("[data-not-shown]") == SIMILAR


def test_a_warning_that_has_gone_by_the_time_of_the_decision_is_kept(cast, web, desk):
    task, twin = (run(start(desk.pay, cast.agent)) for _ in range(2))
    request = open_request(web.reviewer, task)
    decide(cast.second_reviewer, twin)
    request.send(decision="approve")
    assert texts(last_shown()["warnings"]) == [
        "Another request that reads the same is waiting too."
    ]


@pytest.mark.parametrize("field", ["", "forged", "of another request"])
def test_a_reviewer_cannot_drop_the_warnings_from_the_record(cast, web, desk, field):
    if field == "of another request":
        field = open_request(web.reviewer, run(start(desk.pay, to="zenith"))).values()["shown"]
    pay(cast, desk)
    open_request(web.reviewer, run(start(desk.pay))).send(decision="approve", shown=field)
    assert last_shown()["place"] == "elsewhere"
    assert texts(last_shown()["warnings"]) == [SIMILAR]


def test_a_decision_through_the_api_is_not_said_to_have_been_made_on_the_page(cast, web, desk):
    pay(cast, desk)
    request = pending(task := run(start(desk.pay)))
    body = {"decision": "approve", "digest": request.digest}
    api = Api(tokens.create(THE_SERVER, cast.reviewer.user))
    assert api.post(f"/approvals/{request.pk}/decisions", body).status_code == 200
    story = story_of(web.auditor, task)
    assert "what they had in view is not known" in story.words(".as-shown")
    assert story.words("[data-warning]") == SIMILAR


def test_a_rejection_from_the_list_has_seen_no_warning(cast, web, desk):
    pay(cast, desk)
    request = pending(run(start(desk.pay)))
    open_page(web.reviewer, f"/approvals/reject/?approval={request.pk}").send(
        comment="no", confirmed=""
    )
    assert (last_shown()["place"], last_shown()["warnings"]) == ("list", [])
    story = open_page(
        web.auditor, open_page(web.auditor, "/audit/?outcome=rejected").link("#actions a")
    )
    assert "which shows only its row" in story.words(".as-shown")
    assert "There were no warnings" not in story.words(".as-shown")


def test_a_decision_from_before_this_was_recorded_says_so(cast, web, desk):
    story = story_of(web.auditor, pay(cast, desk))
    assert "They were not recorded with this decision" in story.words(".as-shown")
    assert "no warnings" not in story.words(".as-shown")


def test_an_editor_saw_the_call_as_it_was_before_their_edit(cast, web, desk):
    task = run(start(desk.pay))
    open_request(web.reviewer, task).send({"args.to": "zenith"}, decision="edit")
    assert story_of(web.auditor, task).words(".as-shown h3") == "Pay 90 USD to acme"


def test_the_notice_of_a_fallback_is_kept(web):
    @tool(summary="Wire to {to}")
    def wire(to: str) -> None: ...

    @tool(category="internal", summary="Send to {to}", fallback=wire)
    def send(to: str) -> None:
        raise Permanent("closed")

    open_request(web.reviewer, run(begin(lambda run: send("acme")))).send(decision="approve")
    assert last_shown()["notices"] == ["In place of: Send to acme. That did not happen: closed"]


def test_a_search_for_one_call_does_not_find_the_decisions_that_quote_it(cast, web, desk):
    pay(cast, desk, amount=usd(4321))
    open_request(web.reviewer, run(start(desk.pay))).send(decision="approve")
    assert "4,321" in json.dumps(last_shown())
    assert len(listed("4,321")) == 1
    assert len({event.task for event in found(q="4,321")}) == 1


def test_no_secret_reaches_the_trail_through_a_warning_a_reason_or_a_limit(cast, web):
    set_policy("""
        limits: [{name: daily, amount: 99999 USD, per: day}]
        rules: [{name: new, match: {first_seen: args.to}, then: review}]
    """)

    @tool(amount="amount", redact=["to", "amount"], summary="Pay {amount} to {to}")
    def pay_salary(to: str, amount: Money) -> None: ...

    for name in ("first", "second"):
        task = run(begin(lambda run: pay_salary("m\u0430rta", usd("7654.321")), name=name))
        request = open_request(web.reviewer, task)
        assert "7,654.321" in request.words("#warnings")
        request.send(decision="approve")
        run(task)
    assert len(last_shown()["warnings"]) == 3
    trail = json.dumps(list(Event.objects.values_list("body", flat=True)))
    for secret in ("rta", "654.3", "308.6"):
        assert secret not in trail


def test_no_secret_of_another_call_reaches_the_trail_through_this_ones_page(cast, web, desk):
    set_policy("limits: [{name: daily, amount: 99999 USD, per: day}]")

    @tool(amount="amount", redact=["amount"], category="internal")
    def pay_salary(amount: Money) -> None: ...

    @tool(redact=["diagnosis"], summary="Set {to} to {fields}")
    def update(to: str, fields: dict) -> None: ...

    run(begin(lambda run: pay_salary(usd("7654.32")), name="salary"))
    requests = [
        start(desk.pay),
        start_calling(update, to="acme", fields={"diagnosis": "HIV"}),
        begin(lambda run: update("acme", {"ward": 3})),
    ]
    pages = []
    for task in requests:
        pages.append(page := open_request(web.reviewer, run(task)))
        page.send(decision="approve")
        run(task)
    assert "7,654.32" in pages[0].words(".limit-uses")
    assert "HIV" in pages[2].words("#earlier-calls")
    trail = json.dumps(list(Event.objects.values_list("body", flat=True)))
    for secret in ("654.32", "744.32", "HIV"):
        assert secret not in trail


def test_the_second_operator_of_a_change_is_on_record_with_its_diff_or_its_totals(cast, web):
    request = change_requests.propose_policy(cast.operator, "min_confidence: 0.5", "tighter")
    open_page(web.maker, f"/approvals/{request.pk}/").send(decision="approve")
    assert "+min_confidence: 0.5" in last_shown()["diff"]

    kill_switch.trip(cast.operator, "drill")
    run(start(Desk(category="internal").pay))
    request = change_requests.request_release(cast.operator, "over")
    open_page(web.maker, f"/approvals/{request.pk}/").send(decision="approve")
    assert "Ready to be sent after the release: 1, 90 USD." in last_shown()["notices"]
