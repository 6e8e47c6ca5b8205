import json
import re

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.management import CommandError, call_command
from standardwebhooks import Webhook

from agentops import Permanent, tool
from agentops.accounts.callers import THE_SERVER
from agentops.engine import approval_expiry
from agentops.guards import breakers, kill_switch
from agentops.notify import channels, sending
from agentops.notify.models import Notice
from agentops.tasks import actions
from audit import sealing
from audit.models import Event
from tests.driving import (
    Desk,
    Pause,
    Shop,
    advance,
    beating,
    begin,
    decide,
    pending,
    raising,
    run,
    run_all,
    set_policy,
    start,
    start_calling,
    usd,
)
from tests.notify.receivers import text, webhook
from tests.waiting import until


def test_a_burst_is_one_email_with_a_link_to_each_page(smtp, clock):
    channels.add(THE_SERVER, "desk", smtp.url)
    desk = Desk()
    tasks = [run(start(desk.pay, to=to)) for to in ("north", "Zürich 北京")]
    clock()
    assert smtp.mails == []
    clock(6)
    (mail,) = smtp.mails
    assert mail["Subject"] == "AgentOps: 2 updates"
    assert "Pay 90 USD to Zürich 北京" in text(mail)
    assert all(f"/approvals/{pending(task).pk}/" in text(mail) for task in tasks)

    run(start(desk.pay))
    clock(30)
    assert len(smtp.mails) == 1
    clock(31)
    assert len(smtp.mails) == 2


def test_a_trip_does_not_wait_for_a_digest(cast, smtp, clock):
    channels.add(THE_SERVER, "desk", smtp.url)
    kill_switch.trip(cast.operator, "duplicates")
    clock()
    assert "operator tripped the kill switch: duplicates" in text(smtp.mails[0])


def test_an_agents_text_stays_text_in_email_and_chat(smtp, http, clock):
    channels.add(THE_SERVER, "mail", smtp.url)
    channels.add(THE_SERVER, "chat", f"json://{http.address}")
    run(start(Desk().pay, to="<!channel> @here\nBcc: x [ok](https://elsewhere.example) <b>"))
    clock(6)
    message = json.loads(http.requests[0][1])["message"]
    for told in (message, text(smtp.mails[0])):
        line, link = told.strip().splitlines()
        assert not any(active in line for active in ("<", "@here", "](", "https://"))
        assert "/approvals/" in link


def test_a_webhook_is_signed_and_tells_of_each_topic(cast, http, clock):
    secret = webhook(http).secret
    desk = Desk(raising(Permanent()))

    def flow(run):
        with run.escalating():
            desk.pay(run)

    task = run(begin(flow))
    advance(23 * 3600)
    approval_expiry.remind_and_expire()
    decide(cast.reviewer, task)
    decide(cast.operator, run(task), "fail")
    run(task)
    breakers.trip(cast.operator, "tool", "transfer", "odd")
    kill_switch.trip(cast.operator, "drill")
    clock()
    sent = [Webhook(secret).verify(body, headers) for headers, body in http.requests]
    assert [(each["type"], each["data"].get("kind")) for each in sent] == [
        ("kill_switch.tripped", None),
        ("approval.requested", "call"),
        ("approval.reminded", "call"),
        ("approval.requested", "escalation"),
        ("task.failed", None),
        ("breaker.opened", None),
    ]
    assert sent[1]["data"]["text"] == "Approve or reject: Pay 90 USD to acme"


def test_no_secret_or_sensitive_argument_is_sent(http, clock):
    webhook(http)
    run(start_calling(tool(name="charge", redact=["card"])(lambda card: None), card="4242x4242"))
    run(start_calling(tool(name="read", sensitive=True)(lambda patient: None), patient="4242x"))
    clock()
    # Digits alone could also be part of an id.
    assert [b"4242x" in body for _, body in http.requests] == [False, False]


def test_a_groups_channel_hears_when_it_is_that_groups_turn(member, http, clock):
    webhook(http, group="Treasury", topics=["requests"])
    stages = "[{group: finance}, {group: treasury, count: 2}]"
    set_policy(f"rules: [{{name: r, match: {{}}, then: review, stages: {stages}}}]")
    task = run(start(Desk().pay))
    for name, group, heard in [("f", "finance", 0), ("t1", "treasury", 1), ("t2", "treasury", 1)]:
        clock()
        assert len(http.requests) == heard
        decide(member(name, group), task)


def test_a_delivery_is_retried_under_its_id_and_shown(cast, client, http, clock):
    webhook(http)
    http.statuses += [500, 302]
    kill_switch.trip(cast.operator, "drill")
    clock()
    clock()
    client.force_login(cast.auditor.user)
    page = client.get("/controls/notifications/?failed").text
    assert "It answered 500. Tries: 1." in page
    assert "secret-path" not in page
    for _ in range(3):
        clock(60)
    assert (len(http.requests), len({h["webhook-id"] for h, _ in http.requests})) == (3, 1)
    assert Notice.objects.get().state == "sent"
    assert "secret-path" not in Event.objects.get(action="channel.added").search


def test_a_channel_that_stays_down_is_given_up_on_and_doctor_says_so(cast, http, clock, capsys):
    channels.add(THE_SERVER, "chat", f"json://{http.address}")
    http.statuses += [500] * 99
    kill_switch.trip(cast.operator, "drill")
    for _ in range(len(sending.RETRIES) + 2):
        clock(86400)
    assert (Notice.objects.get().state, len(http.requests)) == ("failed", 12)
    sealing.seal()
    beating()
    call_command("doctor")
    assert "The last notice to chat was not delivered" in capsys.readouterr().out


def test_a_slow_channel_delays_no_other_and_is_not_sent_to_twice(cast, smtp, http, clock):
    http.before_answering = pause = Pause()
    webhook(http)
    channels.add(THE_SERVER, "mail", smtp.url)
    kill_switch.trip(cast.operator, "drill")
    threads = clock(wait=False)
    until(lambda: pause.reached.is_set() and Notice.objects.exclude(sent_at=None))
    assert (len(smtp.mails), clock(30)) == (1, [])
    pause.end()
    for thread in threads:
        thread.join()
    assert len(http.requests) == 1


def test_events_are_taken_again_if_their_notices_cannot_be_stored(cast, http, clock, monkeypatch):
    webhook(http)
    kill_switch.trip(cast.operator, "drill")
    with monkeypatch.context() as patched:
        patched.setattr(Notice.objects, "bulk_create", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            clock()
    clock()
    assert len(http.requests) == 1


def test_the_command(db, http, capsys):
    call_command("notify", "add", "hook", f"http://{http.address}", "--webhook")
    call_command("notify", "test", "hook")
    headers, body = http.requests[0]
    assert Webhook(capsys.readouterr().out.split()[0]).verify(body, headers)
    call_command("notify", "remove", "hook")
    with pytest.raises(CommandError, match="no channel"):
        call_command("notify", "test", "hook")


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("nothing://x", {}, "Apprise cannot use"),
        ("mailto://127.0.0.1?to=a@example.com", {}, "from=SENDER"),
        ("example.com", {"is_webhook": True}, "starts with https"),
        ("json://127.0.0.1", {"topics": ["request"]}, "Did you mean 'requests'"),
    ],
)
def test_a_bad_channel_is_refused(db, url, options, cause):
    with pytest.raises(ValidationError, match=cause):
        channels.add(THE_SERVER, "x", url, **options)


def test_a_stuck_compensation_gives_away_no_secret_of_its_call(http, clock):
    webhook(http)
    charge = tool(name="charge", category="internal", redact=["card"])(lambda card: "ok")
    charge.compensate(lambda receipt: raising(Permanent())())
    shop = Shop()
    assert (
        pending(run(begin(lambda run: [charge("card-4242"), shop.buy("unsold")]))).kind
        == "escalation"
    )
    clock()
    assert [b"card-4242" in body for _, body in http.requests] == [False]
    assert not Event.objects.filter(search__contains="card-4242")


def test_a_breaker_gives_away_no_redacted_amount(db):
    set_policy("breakers: {amount_history: 1}")
    desk = Desk(category="internal", redact=["amount"])
    for amount in ("612.34", "8765.43"):
        run(start(desk.pay, amount=usd(amount)))
    assert not re.search(r"612|765", Event.objects.get(action="breaker.opened").search)


def test_only_an_admin_adds_or_removes_a_channel(cast, http):
    webhook(http)
    with pytest.raises(PermissionDenied):
        channels.add(cast.operator, "own", f"json://{http.address}")
    with pytest.raises(PermissionDenied):
        channels.remove(cast.operator, "hook")


@pytest.mark.parametrize(("sensitive", "amount"), [(False, ", 90 USD"), (True, "")])
def test_a_notice_says_what_a_stopped_task_has_left_in_effect(http, clock, cast, sensitive, amount):
    webhook(http)
    desk = Desk(sensitive=sensitive)
    desk.transfer.compensate(lambda receipt: raising(Permanent("too late"))())
    task = run(begin(lambda run: [desk.pay(run), run.sleep(60)]))
    decide(cast.reviewer, task)
    actions.cancel(THE_SERVER, run(task).pk)
    run(task)
    clock()
    decide(cast.operator, task, "roll_back")
    run(task)
    clock()
    *_, stuck, ended = Notice.objects.order_by("created_at").values_list("text", flat=True)
    assert stuck.endswith(" [Done, undoing failed]")
    assert ended.endswith(f"cancelled [Done, undoing failed: 1 call{amount}]")


def test_the_notice_of_a_failed_task_counts_what_its_children_have_done(http, clock):
    webhook(http)
    desk, shop = Desk(category="internal"), Shop()
    run_all(begin(lambda run: [run.join([run.spawn(desk.pay, {})]), shop.buy("unsold")]))
    clock()
    assert "Done, cannot be undone: 1 call, 90 USD" in Notice.objects.get(action="task.failed").text
