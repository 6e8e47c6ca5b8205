import math

import pytest

from agentops import Money, Permanent, tool, workflow
from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER
from tests.driving import (
    PAST_SETTLING,
    Desk,
    advance,
    begin,
    decide,
    nudge,
    pending,
    raising,
    run,
    set_policy,
    start,
    start_calling,
    usd,
)
from tests.pages import open_page, open_request


def url(task):
    return f"/approvals/{pending(task).pk}/"


def form(task, decision, **more):
    return {"decision": decision, "digest": pending(task).digest} | more


def post_decision(client, task, decision, **more):
    return client.post(url(task), form(task, decision, **more))


@pytest.fixture
def task(cast, desk):
    return run(start(desk.pay, cast.maker))


def test_a_decision_shows_what_became_of_the_call_and_offers_the_next_request(web, desk, task):
    following = run(start(desk.pay, to="next"))
    address = url(task)
    decided = open_request(web.reviewer, task).send(decision="approve")
    assert decided.address == address
    assert not decided.has("[name=decision]")
    assert decided.link("[rel=next]") == url(following)
    run(task)
    assert "Result: receipt-1" in open_page(web.reviewer, address).words("#call-status")

    last = open_request(web.reviewer, following).send(decision="reject", comment="no")
    assert "Rejected: Pay 90 USD to next" in last.words()
    assert "Nothing else is yours to decide" in last.words("#onward")


def test_approve_is_refused_while_an_edit_is_unsaved(web, task):
    refused = open_request(web.reviewer, task).send({"args.amount": "9"}, decision="approve")
    assert refused.status == 422
    assert refused.values()["args.amount"] == "9"
    assert refused.has("#edit[open]")
    assert pending(task)
    assert "Rejected" in refused.send(decision="reject", comment="no").words("#panel")


def test_an_edit_and_a_reopening_show_old_and_new_side_by_side(cast, web, task):
    open_request(web.reviewer, task).send({"args.to": "apex", "args.amount": "9"}, decision="edit")
    set_policy("rules: [{name: two, match: {}, then: review, stages: [{count: 2}]}]")
    page = open_request(web.second_reviewer, nudge(task))
    edit, reopening = (" ".join(each.get_text(" ").split()) for each in page.html.select(".change"))
    assert edit.startswith("reviewer edited it")
    assert edit.endswith("To acme apex Amount 90 USD 9 USD")
    assert reopening.endswith("Approvals any 1 any 2")


def test_an_edit_that_nobody_could_approve_is_saved_only_after_a_warning(web, task):
    users.change(THE_SERVER, "second_reviewer", active=False)
    page = open_request(web.reviewer, task)
    assert "too few people could approve it" in page.words("#edit")
    warned = page.send({"args.amount": "9"}, decision="edit")
    assert "Nobody could approve the call after this edit" in warned.words("#edit")
    assert not pending(task).decisions.exists()
    assert "Nobody can decide it" in warned.accept(decision="edit").words()


@pytest.fixture
def race(client, member, desk):
    """A page that was opened before a colleague gave their group's approval."""
    stages = "[{group: finance}, {group: treasury}]"
    set_policy(f"rules: [{{name: two, match: {{}}, then: review, stages: {stages}}}]")
    task = run(start(desk.pay))
    client.force_login(member("slow", "finance").user)
    page = open_request(client, task)
    decide(member("quick", "finance"), task)
    return page


def test_a_rejection_that_loses_the_race_to_an_approval_still_counts(race):
    page = race.send(decision="reject", comment="wrong account")
    assert "Rejected, although quick had approved it" in page.words()


def test_an_approval_that_loses_the_race_keeps_its_text_and_may_still_object(race):
    page = race.send(decision="approve", comment="looks fine")
    assert "It already has the approval of your group" in page.words("[role=alert]")
    assert page.values()["comment"] == "looks fine"
    assert "Sent back" in page.send(decision="send_back").words("#panel")


def test_a_group_whose_turn_has_not_come_cannot_reject(client, member, desk):
    stages = "[{group: finance}, {group: treasury}]"
    set_policy(f"rules: [{{name: two, match: {{}}, then: review, stages: {stages}}}]")
    task = run(start(desk.pay))
    client.force_login(member("early", "treasury").user)
    assert post_decision(client, task, "reject", comment="no").status_code == 403


def test_the_page_shows_what_was_read_who_answered_and_earlier_calls(cast, web, desk):
    look = tool(name="look", effect="read", summary="Look it up")(lambda: {"total": "90"})
    first = run(start(desk.pay))
    decide(cast.reviewer, first)
    run(first)
    task = run(begin(lambda run: [look(), desk.transfer(run.ask("Whom?"), usd(5))]))
    decide(cast.second_reviewer, task, "answer", results=["acme"])
    page = open_request(web.reviewer, run(task))
    assert "Look it up Total 90" in page.words("#earlier-steps")
    assert "second_reviewer gave acme" in page.words("#earlier-steps")
    assert page.call_states("#earlier-calls") == ["permanent"]


def test_the_page_shows_a_limit_before_and_after(cast, web, desk):
    set_policy("limits: [{name: daily, amount: 150 USD, per: day}]")
    first = run(start(desk.pay))
    decide(cast.reviewer, first)
    run(first)
    page = open_request(web.reviewer, run(start(desk.pay)))
    assert page.words(".limit-uses tbody") == "daily 150 USD in 1 d 90 USD Over 180 USD"
    assert "A similar call" in page.words("#warnings")
    assert not page.has("[data-shortcut]")


def test_a_request_is_labelled_by_what_really_happened(cast, web, desk):
    set_policy("""
        rules:
          - {name: window, match: {when: 'args.to == "a"'}, then: review, undo_window: 1h}
          - name: two
            match: {when: 'args.to == "b"'}
            then: review
            stages: [{count: 2}]
            risk: low
    """)
    recalled, expiring = (run(start(desk.pay, to=to)) for to in "ab")
    open_request(web.reviewer, recalled).send(decision="approve").send(decision="recall")
    address = url(expiring)
    decide(cast.reviewer, expiring, comment="I checked the order")
    advance(25 * 3600)
    run(expiring)
    decided = open_page(web.reviewer, "/approvals/?tab=decided")
    assert decided.words(".standing > .badge") == "Expired Recalled"
    assert "I checked the order" in open_page(web.reviewer, address).words("#decisions")


def test_a_get_decides_nothing(web, task):
    web.reviewer.get(url(task), form(task, "approve"))
    assert pending(task)


def test_a_maker_is_told_who_can_decide_and_cannot_post(web, task):
    page = web.maker.get(url(task)).text
    assert "Who can: reviewer, second_reviewer." in page
    assert 'name="decision"' not in page
    assert post_decision(web.maker, task, "approve").status_code == 403


def test_the_page_says_when_nobody_can_decide(web, task):
    for name in ("reviewer", "second_reviewer"):
        users.change(THE_SERVER, name, active=False)
    assert "agentops user add NAME --role reviewer" in web.maker.get(url(task)).text


def test_a_refused_decision_keeps_what_was_typed(cast, web, task):
    address, typed = url(task), form(task, "reject", comment="my long reasoning")
    stale = web.reviewer.post(address, typed | {"digest": "old"})
    assert stale.status_code == 409
    assert "my long reasoning" in stale.text
    decide(cast.second_reviewer, task)
    late = web.reviewer.post(address, typed)
    assert "already approved by second_reviewer" in late.text
    assert "my long reasoning" in late.text


@pytest.fixture
def in_doubt(cast):
    task = run(start(Desk(raising(OSError()), category="internal").pay))
    advance(PAST_SETTLING)
    return run(task)


@pytest.mark.parametrize("typed", ["TR-7", " TR-7\r\n", '"TR-7"', "7"])
def test_an_outcome_is_settled_with_a_result_as_typed(web, in_doubt, typed):
    page = open_request(web.operator, in_doubt)
    assert in_doubt.steps.get().idempotency_key in page.words()
    assert page.send(decision="happened", result=typed).words("#panel h2") == "Settled: it happened"
    assert run(in_doubt).result == typed.strip()


def test_a_result_has_to_go_with_the_button_that_was_pressed(web, in_doubt):
    page = open_request(web.operator, in_doubt)
    assert page.send(decision="happened").error_beside("result") == "Fill this in."
    refused = page.send(decision="did_not_happen", result="TR-7")
    assert "Clear the result field, or choose “It happened”." in refused.words()
    assert pending(in_doubt)


def test_an_escalation_shows_what_was_tried_and_takes_a_result(web):
    desk = Desk(raising(Permanent("account closed")), category="internal")

    def flow(run):
        with run.escalating():
            return desk.pay(run)

    task = run(begin(flow))
    assert "account closed" in web.operator.get(url(task)).text
    assert post_decision(web.operator, task, "supply").status_code == 422
    assert post_decision(web.operator, task, "retry", result="meant to supply").status_code == 422
    post_decision(web.operator, task, "supply", result="00123")
    assert run(task).result == "00123"


@pytest.mark.parametrize(
    ("typed", "result"),
    [({"option": "1"}, "9.00 USD"), ({"option": "own", "result": " 1,200.50 usd"}, "1,200.50 USD")],
)
def test_a_question_takes_a_pick_or_an_amendment(web, typed, result):
    options = [Money("5.00", "USD"), Money("9.00", "USD")]
    task = run(begin(lambda run: str(run.ask("Pay what?", options=options))))
    for unusable in ({}, {"option": "7"}, {"result": "12,50 USD"}, {"option": "1", "result": "7"}):
        assert post_decision(web.reviewer, task, "answer", **unusable).status_code == 422
    post_decision(web.reviewer, task, "answer", **typed)
    assert run(task).result == result


def test_text_from_tools_stays_text_on_every_page(cast, web):
    awkward = "<script>alert(1)</script>\u202e\x00\ud800"
    echo = tool(name="echo", summary="Say {text}")(lambda text, items: [text, math.nan])

    @workflow
    def flow(run, text):
        run.degrade(text)
        with run.because(text):
            return echo(text, {text: math.inf})

    task = run(start(flow, text=awkward))
    pages = ["/", "/approvals/", url(task), "/tasks/", f"/tasks/{task.pk}/", "/audit/"]
    texts = [web.maker.get(page).text for page in pages]
    decide(cast.reviewer, task, comment=awkward)
    assert run(task).state == "completed"
    texts += [web.maker.get(pages[index]).text for index in (2, 4, 5)]
    for text in texts:
        assert "&lt;script&gt;alert(1)&lt;/script&gt;\\u202e" in text
        assert not any(raw in text for raw in ("<script>alert", "\u202e", "\x00"))


@pytest.mark.parametrize(
    "code", [0x202E, 0x200B, 0xA0, 0x3164, 0xFE0F, 0x2028, 0xE0041, 0x2800, 0x7F]
)
def test_an_unseen_character_is_spelt_out_for_the_reviewer(web, code):
    text = f"ac{chr(code)}me <b>"
    task = run(start_calling(Desk().transfer, to=text, amount=usd(5)))
    for path in ("/", "/approvals/", f"/tasks/{task.pk}/", f"/approvals/{pending(task).pk}/"):
        page = web.reviewer.get(path).text
        assert chr(code) not in page
        assert "ac\\u" in page
        assert "me <b>" not in page
    assert "invisible" in page
