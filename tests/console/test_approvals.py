import math

import pytest

from agentops import tool, workflow
from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER
from tests.driving import PAST_SETTLING, Desk, advance, decide, pending, raising, run, start


def url(task):
    return f"/approvals/{pending(task).pk}/"


def form(task, decision, **more):
    return {"decision": decision, "digest": pending(task).digest} | more


@pytest.fixture
def task(cast, desk):
    return run(start(desk.pay, cast.maker))


def test_a_decision_leads_to_the_next_request_and_then_to_the_inbox(web, desk, task):
    following = run(start(desk.pay, to="next"))
    assert web.reviewer.post(url(task), form(task, "approve")).url == url(following)
    last = web.reviewer.post(url(following), form(following, "reject", comment="no"), follow=True)
    assert "Rejected: Pay 90 USD to next" in last.text
    assert "All clear" in last.text


def test_a_get_decides_nothing(web, task):
    web.reviewer.get(url(task), form(task, "approve"))
    assert pending(task)


def test_a_maker_is_told_who_can_decide_and_cannot_post(web, task):
    page = web.maker.get(url(task)).text
    assert "Who can: reviewer, second_reviewer." in page
    assert 'name="decision"' not in page
    assert web.maker.post(url(task), form(task, "approve")).status_code == 403


def test_the_page_says_when_nobody_can_decide(web, task):
    for name in ("reviewer", "second_reviewer"):
        users.change(THE_SERVER, name, active=False)
    assert "agentops user add NAME --role reviewer" in web.maker.get(url(task)).text


def test_a_refused_decision_keeps_what_was_typed(cast, web, task):
    address, typed = url(task), form(task, "reject", comment="my long reasoning")
    stale = web.reviewer.post(address, typed | {"digest": "old"})
    assert (stale.status_code, "my long reasoning" in stale.text) == (409, True)
    decide(cast.second_reviewer, task)
    late = web.reviewer.post(address, typed)
    assert "already approved by second_reviewer" in late.text
    assert "my long reasoning" in late.text


@pytest.mark.parametrize("typed", ["TR-7", " TR-7\r\n", '"TR-7"', "7"])
def test_an_outcome_is_settled_with_a_result_as_typed(web, typed):
    task = run(start(Desk(raising(OSError()), category="internal").pay))
    advance(PAST_SETTLING)
    run(task)
    assert task.steps.get().idempotency_key in web.operator.get(url(task)).text
    web.operator.post(url(task), form(task, "happened", result=typed))
    assert run(task).result == typed.strip().strip('"')


def test_inbox_tabs(cast, web, desk, task):
    run(start(desk.pay, to="other"))
    decide(cast.reviewer, run(start(desk.pay, to="done")))

    def listed(tab):
        return [
            each.subject["args"]["to"]
            for each, _ in web.maker.get("/approvals/", {"tab": tab}).context["rows"]
        ]

    assert [listed(tab) for tab in ("mine", "pending", "made", "decided")] == [
        ["other"],
        ["acme", "other"],
        ["acme"],
        ["done"],
    ]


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
