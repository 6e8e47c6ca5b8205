from datetime import timedelta
from random import Random
from uuid import UUID

import pytest
from django.core.exceptions import ValidationError
from django.db import transaction

from agentops.testing.database import execute_without_triggers
from agentops.web.audit_trail import search_page
from audit import search, trail
from audit.actions import index
from audit.actors import Actor
from audit.models import Event
from audit.query import SearchForm
from audit.visibility import EVERYTHING
from tests.audit import conftest
from tests.driving import advance

TASK = UUID("abcdef01-0000-4000-8000-000000000001")

PAID = {"amount": {"amount": "1500.50", "currency": "USD"}, "approved_by": ["second"]}


@pytest.fixture(autouse=True)
def events(db):
    rows = [
        ("approval.approved", "reviewer", TASK, "refund", {"input": {"id": "ZFA04Y", "n": 1250}}),
        (
            "attempt.started",
            "system",
            TASK,
            "refund",
            {"input": {"to": "Große Straße 100%"}} | PAID,
        ),
        (
            "attempt.failed",
            "system",
            None,
            "lookup",
            {"error": "申请退款 a_b \x00 \ud800 it's 5\" c:\\dir"},
        ),
    ]
    for action, actor, task, tool, body in rows:
        with transaction.atomic():
            trail.append(action, Actor(actor, "api"), body, task=task, tool=tool)
        advance(3600)


def found(**filters):
    return [event.action.split(".")[1] for event in conftest.found(**filters)]


@pytest.mark.parametrize(
    ("q", "expected"),
    [
        ("", ["approved", "started", "failed"]),
        (" zfa04y\n", ["approved"]),
        ("\uff3a\uff26\uff21", ["approved"]),
        ("FA04 1250", ["approved"]),
        ("ZFA04Y strasse", []),
        ('"grosse strasse"', ["started"]),
        ("“Große Straße”", ["started"]),
        ('"strasse grosse"', []),
        ("退款", ["failed"]),
        ("退", ["failed"]),
        ("款退", []),
        ("%", ["started"]),
        ('"', ["failed"]),
        ('5"', ["failed"]),
        ("\\", ["failed"]),
        ("c:\\dir", ["failed"]),
        ('"no:such"', []),
        ("https://a.example", []),
        ("approver:Reviewer", ["approved"]),
        ("approver:second", ["started"]),
        ("amount>1,500", ["started"]),
        ("amount > 1500.50", []),
        ("amount>=1500.5 USD refund", ["started"]),
        ("amount>1 EUR", []),
        ("amount>1EUR", []),
        ("amount>1 SEK", []),
        ("person:second", ["started"]),
        ("person:reviewer", ["approved"]),
        ("person:zfa04y", []),
        ("amount>1 GRO", ["started"]),
        ("amount>1usd amount<2000", ["started"]),
        ("amount:1500.50 gro", ["started"]),
        ("amount", ["started"]),
        ("until:2000-01-01", []),
        ("a_b it's", ["failed"]),
        ("z_a", []),
        ("input", []),
        ("actor:Reviewer", ["approved"]),
        ("Actor: reviewer", ["approved"]),
        ("actor:review", []),
        ("tool:Refund actor:system", ["started"]),
        ("action:attempt", ["started", "failed"]),
        ("action:attempt.failed action:approval", ["approved", "failed"]),
        ("task:ABCDEF01", ["approved", "started"]),
        (str(TASK), ["approved", "started"]),
    ],
)
def test_the_search_box(q, expected):
    assert found(q=q) == expected


def test_filters_narrow_the_words():
    assert found(q="refund", actor="system", task=str(TASK), tool="refund") == ["started"]


def test_a_time_range_includes_its_ends():
    middle = Event.objects.get(action="attempt.started").at
    assert len(found(since="2000-01-01T00:00:00+23:00")) == 3
    assert found(since=middle.isoformat()) == ["started", "failed"]
    assert found(until=middle.isoformat().replace("+", " ")) == ["approved", "started"]
    assert found(until=(middle - timedelta(microseconds=1)).isoformat()) == ["approved"]


def test_a_date_alone_means_the_whole_day():
    day = Event.objects.get(action="attempt.started").at.date().isoformat()
    assert "started" in found(since=day, until=day)
    assert "started" in found(until=day.replace("-", ""))


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ({"since": "yesterday"}, "since: Expected a time"),
        ({"since": "03/04/2026"}, "since: Expected a time"),
        ({"since": "2026-03-02", "until": "2026-03-01"}, "ends before"),
        ({"since": "0001-01-01T00:00:00+23:00"}, "since: Expected a time"),
        ({"q": "task:abc"}, "first 8 characters"),
        ({"q": "aprover:x"}, "no qualifier aprover .try approver:"),
        ({"q": "aprover: x"}, "try approver:"),
        ({"q": "tool=x"}, "try tool:"),
        ({"q": "actor:"}, "needs a value"),
        ({"q": "since:soon"}, "since: Expected a time"),
        ({"q": "amount>"}, "Write an amount"),
        ({"q": "amount>lots"}, "Write an amount"),
        ({"q": "amount>10.000"}, "Write an amount"),
        ({"q": "amount>1,2,3"}, "Write an amount"),
        ({"q": "outcome:undon"}, "no outcome 'undon' .try outcome:undone"),
        ({"q": "kind:xyz"}, "try kind:call, kind:batch"),
        ({"zone": "Mars/Olympus"}, "zone: Expected a time zone"),
        ({"q": "x" * 501}, "at most 500"),
        ({"q": "a\x00"}, "Null"),
    ],
)
def test_a_bad_search_names_its_cause(filters, cause):
    with pytest.raises(ValidationError, match=cause):
        found(**filters)


@pytest.mark.parametrize("seed", range(4))
def test_paging_finds_each_match_once_however_the_matches_lie(monkeypatch, seed):
    monkeypatch.setattr(search, "FIRST_WINDOW_EVENTS", 4)
    monkeypatch.setattr(search, "MAX_WINDOW_EVENTS", 30)
    dice, wanted = Random(seed), []
    for _ in range(12):
        is_wanted = dice.random() < 0.4
        ids = conftest.add(
            dice.randint(1, 12), sealed=False, body={"w": "wanted" if is_wanted else "x"}
        )
        wanted += ids * is_wanted
    # Many share one time.
    execute_without_triggers(
        "UPDATE audit_event SET at = '2030-01-01'::date + id / 5 * interval '1s'"
    )
    query, seen, cursor = SearchForm({"q": "wanted"}).query(EVERYTHING), [], None
    while (one := search_page(query, cursor, 7)).items:
        seen += [event.pk for event in one.items]
        if not (cursor := one.next):
            break
    assert seen == wanted[::-1]


@pytest.mark.parametrize(
    ("word", "counted", "has_all"), [("rare", 2, True), ("half", 6, False), ("thing", 8, False)]
)
def test_counting_finds_all_of_a_rare_word_and_says_when_it_has_stopped(
    monkeypatch, word, counted, has_all
):
    for name, value in {
        "FIRST_WINDOW_EVENTS": 5,
        "MAX_WINDOW_ACTIONS": 5,
        "MAX_COUNTED": 8,
    }.items():
        monkeypatch.setattr(search, name, value)
    for number in range(20):
        conftest.add(sealed=False, body={"a": "rare" * (number < 2), "b": "half" * (number % 2)})
    index.catch_up()
    rows, is_all = search.actions_to_count(SearchForm({"q": word}).query(EVERYTHING), "pk")
    assert (len(rows), is_all) == (counted, has_all)
