"""The feed gives every sealed event once and in order, and accounts for those that have gone."""

from datetime import timedelta

import pytest
from channels.layers import get_channel_layer
from django.db import transaction

from agentops.api import task_watcher
from agentops.engine.live_updates import GROUP
from agentops.testing.database import execute_without_triggers
from audit import feed, retention, sealing, trail, tree
from audit.actors import SERVER
from audit.models import Event, Leaf
from audit.visibility import EVERYTHING
from tests.api.conftest import detail
from tests.audit.conftest import add, aged, archive_older_than
from tests.driving import Pause, in_thread
from tests.teams import company
from tests.waiting import until


def page(client, **query):
    response = client.get("/audit/feed", **query)
    assert response.status_code == 200, response.text
    return response.json()


def pages(client, **query):
    """As a SIEM would read, until a page takes it no further."""
    found = page(client, **query)
    if found["next"] == query.get("after"):
        return []
    return [found, *pages(client, **query | {"after": found["next"], "check": found["check"]})]


def values(name, *found):
    return [item[name] for each in found for item in each["items"]]


def leaf_of(id):
    return Leaf.objects.get(event_id=id).index


@pytest.fixture
def end(api):
    """The last leaf, once all that the fixtures have done is sealed."""
    sealing.seal()
    return tree.sealed_size() - 1


def test_every_event_comes_once_in_the_order_of_its_leaf(api):
    add(12)
    found = pages(api.auditor, limit=5)
    assert values("leaf", *found) == list(range(Event.objects.count()))
    assert values("id", *found) == list(
        Leaf.objects.order_by("pk").values_list("event_id", flat=True)
    )
    assert values("body", *found)[-1] == {"n": "n11"}
    assert {len(each["items"]) for each in found[:-1]} == {5}
    assert {each["left_out"] for each in found} == {None}


def test_leaf_0_comes_only_at_the_beginning(api):
    empty = page(api.auditor)
    assert (empty["items"], empty["next"]) == ([], -1)
    sealing.seal()
    assert values("leaf", page(api.auditor))[0] == 0
    assert values("leaf", page(api.auditor, after=-1, check=empty["check"]))[0] == 0
    assert values("leaf", page(api.auditor, after=0))[0] == 1


def test_an_event_that_commits_after_a_later_one_is_not_missed(api, end):
    pause = Pause()

    @transaction.atomic
    def slowly():
        id = trail.append("thing.slow", SERVER, {})
        pause()
        return id

    slow = in_thread(slowly)
    assert pause.reached.wait(60)
    (quick,) = add()
    first = page(api.auditor, after=end)
    pause.end()
    assert slow.result(60) < quick
    sealing.seal()
    assert values("id", first) == [quick]
    assert values("id", page(api.auditor, after=first["next"])) == [slow.result()]


def test_a_page_is_cut_at_its_size_and_still_takes_one_large_event(api, end, monkeypatch):
    monkeypatch.setattr(feed, "MAX_PAGE_BYTES", 1000)
    add(1, body={"text": "x" * 5000})
    add(3, body={"text": "x" * 600})
    assert [len(each["items"]) for each in pages(api.auditor, after=end)] == [1, 2, 1]


def test_an_archived_range_is_named_and_can_be_read_once_it_is_restored(api, end):
    old = aged(100, 3)
    (kept,) = add()
    later = aged(100, 2)
    (archive,) = archive_older_than(50)
    found = page(api.auditor, after=end)
    assert values("id", found) == [kept]
    where = {"reason": "archived", "archive": archive.name}
    assert found["gaps"] == [
        {"first_leaf": leaf_of(ids[0]), "last_leaf": leaf_of(ids[-1])} | where
        for ids in (old, later)
    ]
    assert "archived: 5." in found["left_out"]

    retention.restore(SERVER, archive.name)
    sealing.seal()
    assert values("action", page(api.auditor, after=found["next"]))[-1] == "audit.restored"
    assert "thing.done" not in values("action", page(api.auditor, after=found["next"]))
    again = page(api.auditor, after=end)
    assert values("id", again)[:6] == [*old, kept, *later]
    assert again["gaps"] == []


def test_a_long_gap_is_reported_page_by_page_without_waiting(api, end, web, monkeypatch):
    monkeypatch.setattr(feed, "MAX_LEAVES", 4)
    aged(100, 6)
    archive_older_than(50)
    found = web.get(api.auditor, "/audit/feed", after=end, wait=300).result(60).json()
    assert found["items"] == []
    assert [(gap["first_leaf"], gap["last_leaf"]) for gap in found["gaps"]] == [(end + 1, end + 4)]
    assert page(api.auditor, after=found["next"])["gaps"][0]["first_leaf"] == end + 5


def test_destroyed_and_deleted_events_are_told_apart(api, end):
    aged(400)
    list(retention.archive(SERVER, timedelta(days=365)))
    list(retention.destroy(SERVER))
    deleted, _ = add(2)
    execute_without_triggers(f"DELETE FROM audit_event WHERE id = {deleted}")
    found = page(api.auditor, after=end)
    assert [gap["reason"] for gap in found["gaps"]] == ["destroyed", "missing"]
    assert found["gaps"][1]["first_leaf"] == leaf_of(deleted)
    assert "Missing, and in no archive: 1." in found["left_out"]


def test_events_that_are_archived_during_a_read_are_still_given(db, monkeypatch):
    old, pause, stored_events = aged(100), Pause(), feed._stored_events

    def pausing(leaves):
        found = stored_events(leaves)
        pause()
        return found

    monkeypatch.setattr(feed, "_stored_events", pausing)
    reading = in_thread(feed.read, feed.BEGINNING, EVERYTHING, 10)
    assert pause.reached.wait(60)
    assert archive_older_than(50)
    pause.end()
    assert [event.pk for event in reading.result(60).events.values()] == old


def test_a_place_beyond_the_end_is_refused(api, end):
    assert page(api.auditor, after=end)["next"] == end
    refused = api.auditor.get("/audit/feed", after=end + 1, wait=5)
    assert "If a backup was restored" in detail(refused, 409)


def test_the_check_notices_a_trail_that_was_put_back_and_has_grown_again(api, end):
    add(2)
    found = page(api.auditor, after=end)
    execute_without_triggers(f"DELETE FROM audit_leaf WHERE index > {end}")
    execute_without_triggers(f"DELETE FROM audit_seal WHERE size > {end + 1}")
    add(5)
    refused = api.auditor.get("/audit/feed", after=found["next"], check=found["check"])
    assert "is not the one that this check was given for" in detail(refused, 409)


@pytest.mark.parametrize("query", [{"after": -2}, {"after": "x"}, {"limit": 0}, {"wait": 301}])
def test_a_bad_parameter_is_named(api, query):
    assert next(iter(query)) in detail(api.auditor.get("/audit/feed", **query), 422)


def test_a_team_gets_its_own_events_and_moves_past_the_others(db, monkeypatch):
    payment = company.Company().payment()
    sam, fay = company.api("sam"), company.api("fay")
    add(9, body={"team": "payables"})
    monkeypatch.setattr(feed, "MAX_LEAVES", 4)
    found = pages(sam)
    assert set(values("team", *found)) == {None}
    assert found[-1]["next"] == tree.sealed_size() - 1
    assert [each["gaps"] for each in found if each["gaps"]] == []
    assert str(payment.pk) in values("task", *pages(fay))


def test_a_waiting_request_holds_no_permit_and_ends_on_the_announcement(api, end, web, monkeypatch):
    monkeypatch.setattr(task_watcher, "SWEEP_SECONDS", 3600)
    polls = [web.get(api.auditor, "/audit/feed", after=end, wait=300) for _ in range(30)]
    web.until_waiting(30)
    assert web.get(api.auditor, "/audit").result(60).status_code == 200
    ids = add()

    def announce():
        message = {"type": "changed", "topics": [("", "audit")]}
        web.run(get_channel_layer().group_send(GROUP, message)).result(60)
        return all(poll.done() for poll in polls)

    until(announce)
    assert [values("id", poll.result().json()) for poll in polls] == [ids] * 30


def test_a_wait_goes_on_past_the_events_of_other_teams(db, web, monkeypatch):
    monkeypatch.setattr(task_watcher, "SWEEP_SECONDS", 0.05)
    company.Company()
    sam = company.api("sam")
    sealing.seal()
    sizes, read = [], feed.read

    def noting(*arguments):
        sizes.append((found := read(*arguments)).size)
        return found

    monkeypatch.setattr(feed, "read", noting)
    poll = web.get(sam, "/audit/feed", after=tree.sealed_size() - 1, wait=300)
    web.until_waiting(1)
    add(body={"team": "payables"})
    until(lambda: tree.sealed_size() in sizes)
    own = add(body={"team": "support"})
    assert values("id", poll.result(60).json()) == own


def test_a_wait_that_runs_out_keeps_the_place(api, end, web):
    found = web.get(api.auditor, "/audit/feed", after=end, wait=0.05).result(60).json()
    assert (found["items"], found["next"]) == ([], end)
