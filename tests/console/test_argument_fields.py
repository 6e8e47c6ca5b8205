from datetime import date
from typing import Literal

import pytest

from agentops import Money, tool
from tests.driving import Desk, decide, pending, run, set_policy, start, start_calling, usd

ARGS = {
    "to": " 007\u202e\r\n",
    "amount": usd("90.50"),
    "speed": "slow",
    "urgent": False,
    "on": date(2030, 1, 1),
    "tags": ["é"],
    "note": None,
}


@pytest.fixture
def task(cast):
    @tool(amount="amount")
    def send(
        to: str,
        amount: Money,
        speed: Literal["slow", "fast"],
        urgent: bool,
        on: date,
        tags: list[str],
        note: str | None,
    ): ...

    return run(start_calling(send, **ARGS))


def edit(client, task, **typed):
    """Sends every field, as a browser does."""
    request = pending(task)
    url = f"/approvals/{request.pk}/"
    texts = {
        field.name: field.text.replace("\n", "\r\n") for field in client.get(url).context["fields"]
    }
    form = {f"args.{name}": text for name, text in (texts | typed).items()}
    return client.post(url, form | {"decision": "edit", "digest": request.digest})


def test_the_form_follows_the_annotations(web, task):
    fields = web.reviewer.get(f"/approvals/{pending(task).pk}/").context["fields"]
    assert [field.choices for field in fields if field.choices] == [
        ["slow", "fast"],
        ["true", "false"],
    ]
    assert (fields[1].text, fields[1].hint) == ("90.50 USD", "an amount, like 25.00 USD")


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("to", "123", "123"),
        ("amount", "usd 1,200.5", {"amount": "1200.5", "currency": "USD"}),
        ("urgent", "true", True),
        ("on", "2030-02-01", "2030-02-01"),
        ("tags", "[]", []),
        ("note", "12", "12"),
    ],
)
def test_only_the_field_that_was_changed_changes(web, task, name, text, value):
    before = pending(task).subject["args"]
    edit(web.reviewer, task, **{name: text})
    assert pending(task).subject["args"] == before | {name: value}


@pytest.mark.parametrize("text", ["12,50 USD", "1.200 USD", "12"])
def test_a_bad_edit_keeps_what_was_typed(web, task, text):
    response = edit(web.reviewer, task, amount=text)
    assert (response.status_code, response.context["fields"][1].text) == (422, text)
    assert repr(text) in response.context["problem"]


def test_the_page_warns_and_shows_the_limit_before_and_after(cast, web):
    set_policy("limits: [{name: daily, amount: 150 USD, per: day}]")
    desk = Desk()
    for choice in ("approve", "reject"):
        task = run(start(desk.pay))
        decide(cast.reviewer, task, choice, comment="so")
        run(task)
    page = web.reviewer.get(f"/approvals/{pending(run(start(desk.pay))).pk}/").text
    for told in ("A similar call", "The same call was", "180 USD", "Decide by"):
        assert told in page
    other = web.reviewer.get(f"/approvals/{pending(run(start(desk.pay, to='b'))).pk}/").text
    assert ("A similar call" in other, "The same call was" in other) == (False, False)


def test_the_inbox_has_the_soonest_deadline_first(web):
    set_policy("rules: [{name: r, match: {amount_over: 99 USD}, then: review, timeout: 1h}]")
    desk = Desk()
    tasks = [run(start(desk.pay, amount=usd(amount))) for amount in (1, 100)]
    rows = web.reviewer.get("/approvals/").context["rows"]
    assert [approval.task for approval, _ in rows] == [task.pk for task in tasks[::-1]]
