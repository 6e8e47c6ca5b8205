"""The audit pages in Chinese, and a search that is typed on a Chinese keyboard."""

import re
from datetime import UTC, datetime

import pytest
from django.core.exceptions import ValidationError
from django.utils import translation

from agentops import Money
from agentops.tasks import actions
from agentops.testing.database import execute_without_triggers
from agentops.web import event_sentences
from audit import sealing
from audit.models import Event
from audit.query import SearchForm, terms
from audit.verification import state
from audit.visibility import EVERYTHING
from tests.audit.conftest import add, found, listed, verified
from tests.console.test_audit import click, exported, row_count, search
from tests.driving import Desk, begin, decide, run, start
from tests.languages import catalogue, english
from tests.languages.world import CHINESE
from tests.pages import open_page


@pytest.fixture
def auditor(web):
    web.auditor.defaults["HTTP_ACCEPT_LANGUAGE"] = CHINESE["Accept-Language"]
    return web.auditor


@pytest.fixture
def undone(cast):
    desk = Desk()
    desk.transfer.compensate(lambda receipt: None)
    amount = Money("15000", "CNY")
    task = begin(lambda run: [desk.transfer("<b>Done", amount), run.wait_for("x")], cast.agent)
    decide(cast.reviewer, run(task), comment="Verify now")
    actions.cancel(cast.operator, run(task).pk)
    return run(task)


def full_width(text):
    return "".join(chr(ord(each) + 0xFEE0) if "!" <= each <= "~" else each for each in text)


def test_a_story_is_told_in_chinese_and_quotes_people_and_tools_as_they_wrote(auditor, undone):
    page = search(auditor, "kind:call")
    assert page.words("#total") == "共 1 项操作。"
    assert "制单人：agent。 由 reviewer 批准。" in page.words("#actions")
    story = click(page, "#actions a")
    assert story.words("h1") == "Pay 15,000 CNY to <b>Done"
    assert story.words("#action [data-outcome]") == "已冲正"
    assert story.words("#timeline q") == "Verify now"
    assert [each.text for each in story.html.select("#timeline li > a")] == [
        *("已提交审批", "reviewer 已批准", "已发出", "已完成", "已发出冲正请求", "已冲正")
    ]


def test_an_export_from_a_chinese_page_is_in_english(auditor, undone):
    (row,) = exported(search(auditor, "kind:task"), "这些操作")
    assert row["sentence"] == "operator cancelled the task, with its effects to be undone"


def test_the_list_that_a_chinese_page_brings_up_to_date_passes_verification(auditor, undone):
    sealing.seal()
    open_page(auditor, "/audit/")
    assert len(listed("undone")) == 1
    assert verified().findings == []


def test_a_finding_is_stored_in_english_and_shown_in_chinese(auditor):
    (id,) = add()
    execute_without_triggers(f"DELETE FROM audit_event WHERE id = {id}")
    with translation.override("zh-hans"):
        verified()
    shown = open_page(auditor, "/audit/").words("#findings")
    assert re.fullmatch(rf"事件 {id}（\S+）已被删除。", shown)
    (stored,) = Event.objects.get(action="audit.verification_failed").body["findings"]
    assert re.fullmatch(rf"Event {id} of \S+ was removed\.", stored)


def test_a_finding_that_was_stored_as_a_sentence_is_shown_as_it_is(auditor):
    result = state.Result(at=datetime.now(UTC), by="system", findings=["Event 5 was changed."])
    state.save(state.State(result=result))
    assert open_page(auditor, "/audit/").words("#findings") == "Event 5 was changed."


@pytest.mark.parametrize("stored", [5, [], {}, {"code": "zq", "values": {}}, {"values": 5}])
def test_a_text_whose_code_is_damaged_is_shown_in_english(stored):
    event = Event(action="alert.opened", body={"summary": "Late", "summary_message": stored})
    with translation.override("zh-hans"):
        assert event_sentences.sentence(event) == "产生告警：Late"


def test_every_event_has_a_chinese_sentence():
    body = {"scope": "tool", "summary": "zqcall"}
    with translation.override("zh-hans"):
        for name in event_sentences.known_names():
            text = event_sentences.sentence(Event(action=name, actor="zqana", body=body))
            assert english.words_in(text) == []


def test_the_call_can_be_left_out_of_every_translated_sentence():
    with_a_call = [each for each in catalogue.translations() if str(each.id).endswith(": {call}")]
    of_events = [each for each in with_a_call if "web/event_" in str(each.locations)]
    assert len(of_events) > 40
    assert [each.id for each in of_events if not each.string.endswith("：{call}")] == []


def test_amounts_and_qualifiers_are_understood_as_a_chinese_keyboard_types_them(cast, undone):
    run(start(Desk(name="other").pay))
    spellings = [
        *("15000元", "15,000 元", "1.5万元", "人民币15000元", "￥15000", "15000元。"),
        *("amount>1万", "amount≥15000元", "amount>14999 元", "amount：1.5万 元"),
        *("tool：transfer", "outcome：已冲正", "已冲正", "“<b>done”", "「<b>done」"),
        *map(full_width, ["15,000.00", "amount>=15000", "tool:transfer", '"<b>done"']),
    ]
    rows = {typed: [row.amount for row in listed(typed)] for typed in spellings}
    assert rows == {typed: ["15000"] for typed in spellings}
    assert listed("amount>1.5万元") == listed("1.5万美元") == []


def test_a_copied_sentence_with_a_full_width_colon_is_text(db):
    add(body={"error": "Rejected：余额不足"})
    assert len(found(q="Rejected：余额不足")) == 1


@pytest.mark.parametrize(
    ("typed", "since", "until"),
    [
        ("since：2026年3月1日 until：2026年3月1日", "00:00:00", "23:59:59"),
        (full_width("since:2026-03-01T09:30 until:2026/3/1"), "09:30:00", "23:59:59"),
        ("since:2026年3月1日 09:30 until:“2026年3月1日 下午2点30分”", "09:30:00", "14:30:59"),
    ],
)
def test_dates_are_understood(typed, since, until):
    query = SearchForm({"q": typed, "zone": "UTC"}).query(EVERYTHING)
    assert f"{query.since:%F %T}" == f"2026-03-01 {since}"
    assert f"{query.until:%F %T}" == f"2026-03-01 {until}"
    assert terms.with_qualifiers(f"退款 {typed}", since=None, until=None) == "退款"


def test_the_date_fields_understand_them_too(auditor):
    page = search(auditor, "", **{"from": "2020年1月5日 9时", "to": full_width("2999-01-01")})
    assert row_count(page) > 0
    assert "2020年1月5日 09:00:00" in page.words(".newer")


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("since：3月1日", "四位"),
        ("since：2026年2月30日", "有效日期"),
        ("until：2026年3月", "包含年、月、日"),
        ("amount>一万元", "无法确定 'amount>一万元' 中的金额"),
        ("amount>12。50", "无法确定"),
        ("tol：pay", "可以试试 tool:"),
        ("tool：", "缺少取值"),
        ("outcome：已冲", "可以试试 outcome:undone"),
    ],
)
def test_what_is_not_understood_is_refused_with_its_cause(typed, cause):
    with translation.override("zh-hans"), pytest.raises(ValidationError, match=cause):
        SearchForm({"q": typed}).query(EVERYTHING)
