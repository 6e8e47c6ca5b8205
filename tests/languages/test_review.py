"""Requests and batches in Chinese, and what a decision on them stores."""

import json

import pytest
from django.utils import translation

from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER
from agentops.guards import change_requests
from agentops.web import as_shown
from audit.models import Event
from tests.batches.payables import Payables, lines_of
from tests.driving import nudge, pending, run, run_all, set_policy, start
from tests.pages import open_page, open_request
from tests.web.test_as_shown import last_shown, pay, story_of

POLICY = """
    limits: [{name: daily, amount: 150 USD, per: day, by: args.to}]
    rules: [{name: new, match: {first_seen: args.amount}, then: review}]
"""
SIMILAR = "最近有过一次相似的调用：Pay 90 USD to acme（已完成，无法冲正）。"


def speak(client, language):
    client.defaults["HTTP_ACCEPT_LANGUAGE"] = language
    return client


@pytest.fixture
def reviewer(web):
    return speak(web.reviewer, "zh-CN")


def test_a_request_is_in_chinese_and_what_people_wrote_is_not(cast, reviewer, desk):
    task = run(start(desk.pay, cast.agent, to="<b>acme"))
    assert "待我处理" in open_page(reviewer, "/approvals/").words(".tabs")
    page = open_request(reviewer, task)
    assert page.words("#reasons") == "会对外部系统执行操作。"
    assert page.words("#approve") == "批准：Pay 90 USD to <b>acme"
    refused = page.send(decision="reject")
    assert "请在意见中写明拒绝的原因。" in refused.words("body")
    done = refused.send(decision="reject", comment="Not ours")
    assert done.words("#panel h2") == "已拒绝"
    assert done.words("#panel .lines") == "Not ours"
    assert "该请求已由 reviewer 处理，结果是“已拒绝”。" in page.send(decision="approve").words(
        "body"
    )


def test_a_decision_records_the_same_in_both_languages(cast, web, desk):
    set_policy(POLICY)
    pay(cast, desk)
    request = pending(task := run(start(desk.pay, cast.agent)))
    fields, records = [], []
    for language in ("en", "zh-CN"):
        page = open_request(speak(web.reviewer, language), task)
        fields.append({name: page.values()[name] for name in ("digest", "shown")})
        with translation.override(language.replace("CN", "hans")):
            records.append(as_shown.record(request, as_shown.Place.PAGE, page.values()["shown"]))
    assert fields[0] == fields[1]
    assert json.dumps(records[0]) == json.dumps(records[1])

    page.send(decision="approve")
    assert last_shown() == records[0]
    assert last_shown()["warnings_not_shown"] == []
    story = story_of(speak(web.auditor, "zh-CN"), task)
    assert story.words("[data-warning]") == page.words("#warnings strong") == SIMILAR
    assert story.words(".as-shown li") == page.words("#reasons li")
    assert story.words(".limit-uses tbody") == page.words(".limit-uses tbody")
    assert "会超出限额“daily”" in story.words(".as-shown li")


@pytest.mark.parametrize(
    "codes",
    [
        None,
        {"reasons": 5},
        {"reasons": [{"code": "no_such_code", "values": {}}]},
        {"reasons": [{"code": "data_write", "values": {}}]},
    ],
)
def test_a_recorded_sentence_stays_english_unless_its_code_gives_that_very_sentence(codes):
    shown = {"reasons": ["It cannot be undone."], "messages": codes}
    with translation.override("zh-hans"):
        assert as_shown.in_active_language(shown) == shown


def test_warnings_that_were_accepted_in_one_language_hold_in_the_other(cast, reviewer, desk):
    users.change(THE_SERVER, "second_reviewer", active=False)
    task = run(start(desk.pay, cast.maker))
    warned = open_request(reviewer, task).send({"args.amount": "0"}, decision="edit")
    assert "金额为零。 这样修改后，将没有人能批准该调用。" in warned.words("#edit")
    assert "It takes" not in warned.words("#edit")
    speak(reviewer, "en")
    warned.accept(decision="edit")
    assert pending(task).args["amount"]["amount"] == "0"


def test_a_withdrawn_request_says_why(cast, reviewer, desk):
    request = pending(task := run(start(desk.pay, cast.agent)))
    set_policy("rules: [{name: never, match: {tool: transfer}, then: deny}]")
    nudge(task)
    page = open_page(reviewer, f"/approvals/{request.pk}/")
    assert page.words("#panel h2") == "已作废"
    assert "策略" in page.words("#panel p")
    comment = Event.objects.get(action="approval.withdrawn").body["comment"]
    assert comment == "The policy now denies the call."


def test_a_batch_is_reviewed_in_chinese_and_its_workflow_gets_english(reviewer):
    payables, lines = Payables(), lines_of("10.00", "20.00")
    payables.start([*lines, lines[0]])
    address = f"/approvals/{payables.approval.pk}/"
    page = open_page(reviewer, address).send(form="#marks", mark="drop 3")
    assert "与第 1 笔重复。" in page.words("#line-3")
    assert page.words("#approve") == "批准 2 笔，30.00 GBP"
    assert "Marked to drop" in reviewer.get(page.link("#csv")).text

    done = page.send(form="#decide", decision="approve", comment="Twice")
    assert "你的批准已计入：2 笔，30.00 GBP。已剔除 1 笔。" in done.words("body")
    assert "由 reviewer 剔除：Twice" in done.words("#line-3")
    run_all(payables.task)
    assert payables.results[2].error == "Dropped by reviewer: Twice"
    assert type(payables.results[2].error) is str
    trail = list(Event.objects.values_list("body", flat=True))
    assert "笔" not in json.dumps(trail, ensure_ascii=False)


def test_a_change_of_the_policy_is_translated_for_its_checker_and_its_auditor(cast, web):
    request = change_requests.propose_policy(cast.operator, "min_confidence: 0.5", "tighter")
    page = open_page(speak(web.maker, "zh-CN"), f"/approvals/{request.pk}/")
    assert "策略" in page.words("h1")
    page.send(decision="approve")
    assert last_shown()["notices"] == [
        "Of the last 0 calls, 0 would have been decided differently."
    ]
    with translation.override("zh-hans"):
        notices = as_shown.in_active_language(last_shown())["notices"]
    assert notices == ["最近 0 次调用中，有 0 次的判定会不同。"]
