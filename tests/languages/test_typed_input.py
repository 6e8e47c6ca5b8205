"""Numbers, amounts, dates and times as they are typed in Chinese, on a page in either language."""

from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated

import pytest
from django.core.exceptions import ValidationError
from django.utils import translation
from pydantic import Field

from agentops import Money, tool, workflow
from agentops.console.value_fields import (
    AnyValueField,
    DateField,
    DateTimeField,
    MoneyField,
    NumberField,
)
from agentops.sdk.values import Codec
from agentops.tasks.models import Task
from audit.typed_dates import normalized
from tests.driving import PAST_SETTLING, Desk, advance, begin, pending, run, start
from tests.pages import open_page, open_request

FULL_WIDTH = {code: code + 0xFEE0 for code in range(33, 127)} | {32: 0x3000}


def wide(text):
    return text.translate(FULL_WIDTH)


def refusal(field, typed):
    """The error in English. It has to be another text in Chinese."""
    errors = []
    for language in ("en", "zh-hans"):
        with translation.override(language), pytest.raises(ValidationError) as error:
            field.clean(typed)
        errors += error.value.messages
    english, chinese = errors
    assert chinese.endswith("。")
    return english


@pytest.mark.parametrize(
    ("amount", "currency", "meant"),
    [
        (wide(" 1,250.50 "), wide("usd"), "1250.50 USD"),
        (wide("-12.5 EUR"), "", "-12.5 EUR"),
        (wide("$25"), "USD", "25 USD"),
        ("1，250。50", "CNY", "1250.50 CNY"),
        ("1,250.50元", "", "1250.50 CNY"),
        ("1250 元整", "CNY", "1250 CNY"),
        ("8块钱", "人民币", "8 CNY"),
        ("1250元5角", "CNY", "1250.50 CNY"),
        ("1250元5角3分", "", "1250.53 CNY"),
        ("1250元零3分", "", "1250.03 CNY"),
        ("人民币1,250元", "", "1250 CNY"),
        ("100元人民币", "", "100 CNY"),
        ("RMB 100", "CNY", "100 CNY"),
        ("港币100元", "", "100 HKD"),
        ("100港元", "HKD", "100 HKD"),
        ("100 美元", "USD", "100 USD"),
        ("100日元", "", "100 JPY"),
        ("100", "欧元", "100 EUR"),
        ("100", "英镑", "100 GBP"),
        ("100", "元", "100 CNY"),
        ("￥100", "CNY", "100 CNY"),
        ("-¥100", "日元", "-100 JPY"),
        ("¥100元", "", "100 CNY"),
        ("100元", "￥", "100 CNY"),
        ("1.5万", "USD", "15000 USD"),
        ("1.23456万元", "", "12345.6 CNY"),
        ("3千万美元", "", "30000000 USD"),
        ("2.5亿", "CNY", "250000000 CNY"),
    ],
)
def test_an_amount_is_understood(amount, currency, meant):
    assert "{amount} {currency}".format_map(MoneyField("USD").clean([amount, currency])) == meant


@pytest.mark.parametrize(
    ("amount", "currency", "cause"),
    [
        ("1250元", "USD", "The amount says 元, but the currency is USD."),
        ("1250元", "JPY", "The amount says 元, but the currency is JPY."),
        ("1250元5角", "USD", "The amount says 元, but the currency is USD."),
        ("100日元", "人民币", "The amount says 日元, but the currency is CNY."),
        ("USD 100元", "", "The amount says 元, but the currency is USD."),
        ("¥100美元", "", "The amount says ¥, but the currency is USD."),
        ("￥100", "USD", "The amount says ¥, but the currency is USD."),
        ("￥100", "", "¥ stands for both CNY and JPY."),
        ("100", "¥", "¥ stands for both CNY and JPY."),
        ("100", "美", "A currency is three letters"),
        ("一千", "CNY", "Chinese numerals are not read."),
        ("壹仟元整", "CNY", "Chinese numerals are not read."),
        ("1万5", "CNY", "Its units could be misread."),
        ("1亿2000万", "CNY", "Its units could be misread."),
        ("1250元5", "CNY", "Its units could be misread."),
        ("12.5元5角", "CNY", "Its units could be misread."),
        ("5角", "CNY", "Its units could be misread."),
        (wide("1.250"), "CNY", "'1.250' is ambiguous"),
        ("12，50", "CNY", "Write a number like"),
        ("1,0000", "CNY", "Write a number like"),
        ("12¥50", "CNY", "Write a number like"),
        ("10²", "CNY", "Write a number like"),
        ("万", "CNY", "Write a number like"),
        ("9" * 25 + "亿", "CNY", "An amount is finite and has at most 30 digits."),
    ],
)
def test_an_unclear_amount_is_refused_with_the_cause(amount, currency, cause):
    assert refusal(MoneyField("USD"), [amount, currency]).startswith(cause)


@pytest.mark.parametrize(
    ("field", "typed", "meant"),
    [
        (NumberField("integer"), wide("-1,200"), -1200),
        (NumberField("integer"), "1.5万", 15000),
        (NumberField("number"), wide(".5"), 0.5),
        (NumberField("decimal"), wide("12.50"), "12.50"),
        (DateField(), "2026年12月31日", "2026-12-31"),
        (DateField(), wide("2026") + " 年 1 月 5 号", "2026-01-05"),
        (DateField(), wide("2026-12-31"), "2026-12-31"),
        (DateField(), "2026/1/5", "2026-01-05"),
        (DateTimeField(), "2026年12月31日14时30分", "2026-12-31T14:30:00+00:00"),
        (DateTimeField(), "2026年12月31日 14：30", "2026-12-31T14:30:00+00:00"),
        (DateTimeField(), "2026年12月31号下午2点半", "2026-12-31T14:30:00+00:00"),
        (DateTimeField(), "2026-12-31 上午9:05:07", "2026-12-31T09:05:07+00:00"),
        (DateTimeField(), "2026年12月31日 下午12:30+08:00", "2026-12-31T12:30:00+08:00"),
        (AnyValueField(Codec(Money | bool)), "5美元", {"amount": "5", "currency": "USD"}),
        (AnyValueField(Codec(date | bool)), "2026年1月5日", "2026-01-05"),
        (AnyValueField(Codec(str | Money)), wide("5") + "美元", wide("5") + "美元"),
    ],
)
def test_a_number_or_a_date_is_understood(field, typed, meant):
    assert field.clean(typed) == meant


@pytest.mark.parametrize(
    ("field", "typed", "cause"),
    [
        (NumberField("decimal"), "1250元", "This field takes only a number."),
        (NumberField("integer"), "1.23456万", "Give a whole number."),
        (NumberField("integer"), "9" * 4293 + "亿", "A number has at most 4,300 digits."),
        (NumberField("integer"), "十二", "Chinese numerals are not read."),
        (DateField(), "12月31日", "Give the whole date, with a year of four digits."),
        (DateField(), "26年12月31日", "Give the whole date, with a year of four digits."),
        (DateField(), "明天", "Give the whole date, with a year of four digits."),
        (DateField(), "二〇二六年十二月一日", "Write the date and the time in digits"),
        (DateField(), "2026年12月", "Give a date like"),
        (DateField(), "2026年2月30日", "There is no such day as 2026-02-30."),
        (DateTimeField(), "2026年12月31日3点", "The hour is not clear."),
        (DateTimeField(), "2026年12月31日晚上12点", "The hour is not clear."),
        (DateTimeField(), "2026年12月31日上午14时", "The hour is not clear."),
        (DateTimeField(), "2026年12月31日25时", "Give a time like"),
    ],
)
def test_an_unclear_number_or_date_is_refused_with_the_cause(field, typed, cause):
    assert refusal(field, typed).startswith(cause)


@pytest.mark.parametrize("start", ["1元", "14点", "2026年1月5日 14时"])
def test_a_long_run_of_spaces_does_not_hang_the_field(start):
    # This field tries the text as an amount, as a number and as a date.
    field, typed = AnyValueField(Codec(str | Money | datetime)), start + " " * 500_000 + "?"
    assert field.clean(typed) == typed


@pytest.mark.parametrize(
    ("typed", "iso_form"),
    [
        (wide("2026") + "年1月5日 14时30分", "2026-01-05 14:30"),
        ("2026年1月", "2026-01"),
        ("2026-01-05T14:30Z", "2026-01-05T14:30Z"),
        (wide("12") + "月31日", "12月31日"),
        (wide("7d"), "7d"),
    ],
)
def test_only_what_is_understood_is_rewritten(typed, iso_form):
    assert normalized(typed) == iso_form


@pytest.mark.parametrize("language", ["en", "zh-CN"])
def test_a_workflow_is_started_with_what_was_meant_and_its_text_is_left_alone(web, language):
    @workflow
    def ship(
        run, note: str, fee: Money, rate: Decimal, at: datetime, cutoff: time, days: list[date]
    ) -> None: ...

    web.operator.defaults["HTTP_ACCEPT_LANGUAGE"] = language
    note = wide("1,250") + "元，2026年12月31日"
    typed = {"note": note, "fee": "1.5万元", "fee:currency": "人民币", "rate": wide("0.5")}
    typed |= {
        "at": "2026年12月31日 14：30",
        "cutoff": "下午5点",
        "days": "2027年1月4日\r\n2027/1/5",
    }
    form = open_page(web.operator, "/tasks/new/?workflow=ship")
    form.send({f"input.{name}": text for name, text in typed.items()})
    assert Task.objects.get().input == {
        "note": note,
        "fee": {"amount": "15000", "currency": "CNY"},
        "rate": "0.5",
        "at": "2026-12-31T14:30:00Z",
        "cutoff": "17:00:00",
        "days": ["2027-01-04", "2027-01-05"],
    }


def test_an_edit_never_changes_the_currency_silently(web):
    web.reviewer.defaults["HTTP_ACCEPT_LANGUAGE"] = "zh-CN"
    task = run(start(Desk().pay))
    refused = open_request(web.reviewer, task).send({"args.amount": "80元"}, decision="edit")
    assert refused.error_beside("args.amount") == "金额中写的是“元”，但币种是 USD，两者不一致。"
    refused.send({"args.amount": wide("80") + "美元"}, decision="edit")
    assert pending(task).args["amount"] == {"amount": "80", "currency": "USD"}


def test_a_supplied_result_is_read_and_checked_in_chinese(web):
    @tool(category="internal")
    def count() -> Annotated[int, Field(gt=0)]:
        raise OSError

    web.operator.defaults["HTTP_ACCEPT_LANGUAGE"] = "zh-CN"
    task = run(begin(lambda run: count()))
    advance(PAST_SETTLING)
    refused = open_request(web.operator, run(task)).send(decision="happened", result=wide("-3"))
    assert refused.error_beside("result") == "应大于 0。"
    refused.send(decision="happened", result="1.2万")
    assert run(task).result == 12000
