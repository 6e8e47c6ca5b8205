"""Notices under pressure: backlogs, slow and failing channels, and services with a size limit."""

import os
import threading

import pytest
from apprise.plugins.custom_json import NotifyJSON
from apprise.plugins.discord import NotifyDiscord
from django.core.management import call_command

from agentops.accounts.callers import THE_SERVER
from agentops.guards import kill_switch
from agentops.health import alerts
from agentops.notify import announcements, channels, notices, sending, transports
from agentops.notify.models import Channel, Notice
from agentops.tasks import heartbeats, jobs
from audit.now import Now, now
from audit.visibility import EVERYTHING
from tests.driving import Desk, Pause, advance, beating, run, start
from tests.notify.receivers import bodies, webhook
from tests.watched_jobs import WatchedJobs, failing


def backlog(channel, count, **fields):
    """Notices that are due, each with a link of its own. Returns the links."""
    links = [f"https://ops.example.com/approvals/{number:036}/" for number in range(count)]
    common = {"action": "approval.requested", "data": {}, "due_at": now()} | fields
    text = "Approve or reject: Pay 1,250.00 USD to Northern Supplies"
    for link in links:
        Notice.objects.create(channel=channel, text=text, link=link, created_at=now(), **common)
    return links


def posted(http, field):
    return [body[field] for body in bodies(http)]


def finish(threads):
    for thread in threads:
        thread.join()


@pytest.fixture
def discord(db, http, monkeypatch):
    monkeypatch.setattr(NotifyDiscord, "notify_url", f"http://{http.address}")
    return channels.add(THE_SERVER, "chat", f"discord://{'1' * 18}/{'t' * 64}")


@pytest.fixture
def sms(db, http, monkeypatch):
    monkeypatch.setattr(NotifyJSON, "body_maxlen", 160)
    return channels.add(THE_SERVER, "sms", f"json://{http.address}")


def test_a_trip_overtakes_a_backlog_on_a_slow_webhook(cast, http, clock):
    backlog(webhook(http), 10)
    http.before_answering = pause = Pause()
    threads = clock(wait=False)
    assert pause.reached.wait(60)
    kill_switch.trip(cast.operator, "drill")
    clock()
    pause.end()
    finish(threads)
    assert posted(http, "type").index("kill_switch.tripped") == 1


def test_many_slow_chats_are_all_sent_to_at_once(http, clock):
    # One more than Python's default pool has threads.
    count = min(32, os.cpu_count() + 4) + 1
    for number in range(count):
        backlog(channels.add(THE_SERVER, f"chat{number}", f"json://{http.address}?rto=60"), 1)
    everyone = threading.Barrier(count, timeout=20)
    http.before_answering = everyone.wait
    clock(6)
    assert not everyone.broken


def test_a_delivery_that_never_ends_is_given_up_and_retried(http, clock, monkeypatch):
    monkeypatch.setattr(transports, "MAX_DELIVERY_SECONDS", 0.05)
    backlog(webhook(http), 1)
    http.before_answering = pause = Pause()
    clock()
    pause.end()
    assert Notice.objects.get().error == "It did not answer within 0.05 s."
    assert Notice.objects.get().state == "retrying"


def test_a_digest_is_split_to_fit_discord(discord, http, clock):
    links = backlog(discord, 20)
    clock(6)
    messages = posted(http, "content")
    assert max(map(len, messages)) <= 2000
    assert [link for link in links if link not in " ".join(messages)] == []


def test_a_digest_of_short_messages_counts_what_it_leaves_out(sms, http, clock):
    links = backlog(sms, 20)
    clock(6)
    messages = posted(http, "message")
    shown = sum(link in " ".join(messages) for link in links)
    assert max(map(len, messages)) <= 160
    assert 0 < shown < 10
    assert f"And {20 - shown} more." in " ".join(messages)


def test_a_service_that_cuts_lines_still_gets_the_count(sms, http, clock, monkeypatch):
    monkeypatch.setattr(NotifyJSON, "body_max_line_count", 10)
    backlog(sms, 20)
    clock(6)
    assert "And 18 more." in " ".join(posted(http, "message"))


def test_no_urgent_notice_is_merely_counted(discord, http, clock):
    links = backlog(discord, 25, is_urgent=True)
    clock()
    clock()
    assert [link for link in links if link not in " ".join(posted(http, "content"))] == []


def test_a_notice_that_cannot_be_sent_does_not_block_its_channel(http, clock, caplog):
    channel = webhook(http)
    backlog(channel, 1, data=["not a mapping"])
    backlog(channel, 1)
    clock()
    assert sorted(notice.state for notice in Notice.objects.all()) == ["retrying", "sent"]
    assert "in _post" in caplog.text


def test_a_turn_that_fails_is_reported_as_the_jobs_failure(db, http, monkeypatch):
    watched = WatchedJobs(monkeypatch)
    backlog(webhook(http), 1)
    watcher = watched.add("send", lambda: finish(sending.send_due()))
    with monkeypatch.context() as patched:
        patched.setattr(sending, "_send", lambda *_: 1 / 0)
        watched.run(watcher)
    assert failing() == [("send", "the channel hook")]
    watched.run(watcher)
    assert Notice.objects.get().state == "sent"
    assert failing() == []


def test_an_event_without_words_is_postponed_and_blocks_no_other(cast, http, clock, monkeypatch):
    watched = WatchedJobs(monkeypatch)
    watcher = watched.add("retry", notices.queue_postponed)
    webhook(http)
    run(start(Desk().pay))
    kill_switch.trip(cast.operator, "drill")
    with monkeypatch.context() as patched:
        patched.setattr(announcements, "REQUESTS", {})
        clock()
        watched.run(watcher)
    assert posted(http, "type") == ["kill_switch.tripped"]
    assert [failure.error for failure in jobs.current_failures()] == ["KeyError: 'call'"]
    watched.run(watcher)
    clock()
    assert posted(http, "type") == ["kill_switch.tripped", "approval.requested"]
    assert failing() == []


def test_a_lease_ends_with_its_clocks_heartbeat(http, clock):
    backlog(webhook(http), 1)
    beating()
    Channel.objects.update(leased_by="clock", leased_until=Now() + sending.LEASE_TIME)
    clock()
    assert http.requests == []
    clock(heartbeats.ALIVE_FOR.total_seconds() + 1)
    assert len(http.requests) == 1


def test_a_channel_that_keeps_refusing_has_an_alert_until_it_takes_a_notice(http, clock):
    def watch():
        alerts.watch([alerts.failing_channels_check(sending.failing_channels)])
        return [alert.text for alert in alerts.open_alerts(EVERYTHING)]

    backlog(webhook(http), 1)
    http.statuses += [500] * sending.FAILING_AFTER_TRIES
    clock()
    assert watch() == []
    clock(60)
    clock(60)
    assert watch() == ["Notices to hook are not being delivered."]
    call_command("notify", "test", "hook")
    advance(61)
    assert watch() == []
