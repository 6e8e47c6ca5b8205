"""The batch's page, as a browser without scripts uses it."""

import csv
import io

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from agentops import File
from audit import sealing
from audit.actions import index
from audit.models import Action, Event
from tests.batches.payables import BY_LINE, gbp, lines_of
from tests.driving import fresh, run_all, set_policy
from tests.pages import open_page, open_task


def signed_in(caller):
    client = Client()
    client.force_login(caller.user)
    return client


def open_batch(client, payables, query=""):
    return open_page(client, f"/approvals/{payables.approval.pk}/{query}")


def mark(page, what):
    return page.send(form="#marks", mark=what)


def numbers(page):
    return [int(row["id"].removeprefix("line-")) for row in page.html.select("tr[id^=line-]")]


@pytest.fixture
def mixed(payables):
    lines = lines_of("10.00", "1525.00", "-5.25", "20.00")
    payables.start([*lines, lines[0], {"to": "paris", "amount": gbp(7), "reference": "=1+1"}])
    return payables


def test_it_gives_the_totals_and_puts_exceptions_first(mixed, web):
    page = open_batch(web.reviewer, mixed)
    assert page.words("#totals") == "1,566.75 GBP 6 lines are kept."
    assert page.words("#approve") == "Approve 6 lines, 1,566.75 GBP"
    assert page.words("#exceptions tr:first-child") == "Repeats another line 1 line 10.00 GBP"
    assert numbers(page) == [5, 3, 1, 2, 4, 6]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("flag=credit_note", [3]),
        ("find=SUPPLIER-2", [2]),
        ("find=%C2%A31,525", [2]),
        ("find=%23inv-4+supplier", [4]),
        ("sort=-amount", [2, 4, 1, 5, 6, 3]),
        ("sort=payee&status=mine", [6, 1, 5, 2, 3, 4]),
        ("status=dropped", []),
        ("line=4&page=99", [4]),
    ],
)
def test_the_table_filters_searches_and_sorts(mixed, web, query, expected):
    assert numbers(open_batch(web.reviewer, mixed, f"?{query}")) == expected


def test_an_unknown_filter_is_refused(mixed, web):
    assert open_batch(web.reviewer, mixed, "?sort=digest").status == 400


def test_marks_update_the_totals_survive_a_reload_and_are_the_reviewers_own(mixed, web):
    mark(open_batch(web.reviewer, mixed, "?flag=credit_note"), "drop all")
    mark(open_batch(web.reviewer, mixed), "drop 5")
    mark(mark(open_batch(web.reviewer, mixed), "drop 1"), "keep 1")

    page = open_batch(web.reviewer, mixed)
    assert page.words("#approve") == "Approve 4 lines, 1,562.00 GBP"
    assert "6 lines" in open_batch(web.second_reviewer, mixed).words("#approve")
    assert set(mixed.statuses()) == {"pending"}

    after = page.send(form="#decide", decision="approve")
    assert "counted for 4 lines, 1,562.00 GBP. Lines dropped: 2." in after.words()
    run_all()
    assert mixed.total == 1562
    done = open_batch(web.reviewer, mixed)
    assert done.words("[data-tally=succeeded]") == "Done 4 lines 1,562.00 GBP"
    assert done.words("[data-tally=dropped]") == "Dropped 2 lines 4.75 GBP"
    assert done.words("#totals") == "1,562.00 GBP 4 lines are done."
    assert "receipt-INV-2" in done.words("#line-2")


def test_the_exceptions_count_marked_lines_apart_from_kept_ones(mixed, web):
    page = mark(open_batch(web.reviewer, mixed), "drop 5")
    assert page.words("tr:has(#flag-repeated)") == "Repeats another line 1 marked to drop"
    assert page.words("tr:has(#flag-new_payee)").endswith("5 lines 1 marked to drop 1,556.75 GBP")
    of_another = open_batch(web.second_reviewer, mixed)
    assert of_another.words("tr:has(#flag-repeated)") == "Repeats another line 1 line 10.00 GBP"

    page.send(form="#decide", decision="approve")
    shown = Event.objects.get(action="approval.approved").body["shown"]
    assert shown["warnings"][0]["text"] == "Repeats another line: 1 line."
    assert shown["warnings_not_shown"] == []


def test_a_mark_in_another_tab_stops_an_approval_of_the_old_totals(mixed, web):
    mark(open_batch(web.reviewer, mixed), "drop 2")
    first_tab = open_batch(web.reviewer, mixed)
    mark(open_batch(web.reviewer, mixed), "keep 2")

    refused = first_tab.send(form="#decide", decision="approve", comment="checked")

    assert refused.status == 409
    assert refused.values("#decide")["comment"] == "checked"
    assert mixed.approval.is_pending


def test_the_loser_of_a_race_is_told_and_keeps_their_comment(mixed, web, cast):
    page = open_batch(web.reviewer, mixed)
    mixed.decide_only(cast.second_reviewer)
    refused = page.send(form="#decide", decision="reject", comment="line 2 is wrong")
    assert "already approved by second_reviewer" in refused.words()
    assert "line 2 is wrong" in refused.words()
    assert refused.has("#stop")


def test_someone_who_cannot_decide_cannot_mark(mixed, web):
    page = open_batch(web.auditor, mixed)
    assert not page.has("#approve, td.mark")
    assert "none of those is yours" in mark(page, "drop 1").words()


def test_the_second_group_is_asked_for_its_own_lines(payables, finance, treasury):
    set_policy(BY_LINE)
    payables.start(lines_of(10, 5000))
    payables.decide(finance)
    assert (
        open_batch(signed_in(treasury), payables).words("#approve") == "Approve 1 line, 5,000 GBP"
    )
    first = open_batch(signed_in(finance), payables)
    assert not first.has("#approve")
    assert first.words("#reject") == "Reject 1 line"


def test_it_shows_the_effect_on_each_limit(payables, web):
    set_policy("limits: [{name: daily, amount: 100 GBP, per: day, over: deny}]")
    payables.start(lines_of(60, 70))
    page = open_batch(web.reviewer, payables)
    assert page.words(".limit-uses tbody").endswith("0 GBP Over 130 GBP")
    assert page.has("#approve[disabled]")
    after = mark(page, "drop 1")
    assert after.words(".limit-uses tbody").endswith("0 GBP 70 GBP")
    assert not after.has("#approve[disabled]")


def test_the_rest_can_be_stopped(mixed, web, cast):
    mixed.decide_only(cast.reviewer)
    page = open_batch(web.operator, mixed).send(form="#stop form", reason="wrong file")
    assert page.words("[data-tally=dropped]") == "Dropped 6 lines 1,566.75 GBP"
    assert run_all(mixed.task).result == ["dropped"] * 6


def test_the_csv_follows_the_filter_and_stays_text(mixed, web):
    page = open_batch(web.auditor, mixed, "?sort=amount&flag=new_payee")
    rows = list(csv.DictReader(io.StringIO(web.auditor.get(page.link("#csv")).text[1:])))
    assert [row["line"] for row in rows] == ["3", "6", "1", "5", "4", "2"]
    assert rows[0]["amount"] == "-5.25"
    assert rows[1]["reference"] == "'=1+1"


def test_a_lines_document_is_beside_it(payables, web):
    payables.start(lines_of(1, 2), evidence=[[], [File("INV-2.pdf", b"%PDF-1.4")]])
    page = open_batch(web.reviewer, payables)
    assert "INV-2.pdf" not in page.words("#line-1")
    assert web.reviewer.get(page.link("#line-2 a[href^='/files/']")).getvalue() == b"%PDF-1.4"


def test_it_is_one_row_in_the_inbox_and_the_task_list(mixed, web, cast):
    inbox = open_page(web.reviewer, "/approvals/")
    assert len(inbox.html.select("tbody tr")) == 1
    assert inbox.words("tbody .amount") == "1,566.75 GBP"
    mixed.decide(cast.reviewer)
    assert len(open_page(web.reviewer, "/tasks/").html.select("tbody tr")) == 1
    assert "Done 6 lines" in open_task(web.reviewer, mixed.task).words("#batch-1")
    found = open_page(web.reviewer, "/tasks/?q=supplier-2")
    assert "Pay 1,525.00 GBP to supplier-2" in found.words("tbody")
    assert "line 2 of the batch December" in open_task(web.reviewer, mixed.line(2).task).words()


def test_more_lines_take_no_more_queries(payables, web, cast):
    def queries(count):
        payables.start(lines_of(*range(1, count + 1)))
        with CaptureQueriesContext(connection) as captured:
            open_batch(web.reviewer, payables)
            payables.decide_only(cast.reviewer, drop=range(1, count))
        return len(captured)

    queries(2)
    assert queries(30) == queries(3)


def test_the_auditor_gets_from_a_payment_to_what_its_reviewer_saw(mixed, web):
    mark(open_batch(web.reviewer, mixed), "drop 5").send(form="#decide", decision="approve")
    run_all()
    sealing.seal()
    index.follow_to_the_end()

    payment = open_page(web.auditor, f"/audit/actions/{Action.objects.get(amount=1525).pk}/")
    assert payment.words("#review") == "Approved by reviewer."
    review = open_page(web.auditor, payment.link("#batch-review"))
    assert review.words("h1") == "December: 5 lines, 1,556.75 GBP"
    assert "Credit note: 1 line." in review.words("[data-warning]")
    assert "Dropped: line 5." in review.words("#timeline")

    evidence = open_page(web.auditor, f"/audit/tasks/{fresh(mixed.task).pk}/")
    assert "Pay 1,525.00 GBP to supplier-2" in evidence.words()
    listed = Event.objects.get(action="batch.lines_listed").body["lines"]
    assert listed[4]["input"]["reference"] == "INV-1"
