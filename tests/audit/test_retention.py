from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from uuid import UUID

import pytest
from django.core.management import CommandError, call_command
from django.db import DatabaseError

from agentops import workflow
from agentops.tasks.models import Task
from agentops.testing.database import execute_without_triggers
from audit import archives, retention, trail
from audit.actors import SERVER
from audit.export import export
from audit.format import Invalid
from audit.models import Archive, Event, LegalHold
from audit.now import Now
from audit.query import SearchForm
from audit.visibility import EVERYTHING
from tests.audit.conftest import add, aged, found, verified
from tests.driving import Desk, Shop, run, run_all, start

TASK = UUID(int=7)


@pytest.fixture
def audit(db, capsys):
    Task.objects.create(id=TASK, input={}, wake_at=Now())

    def command(*arguments):
        call_command("audit", *map(str, arguments))
        return "".join(capsys.readouterr())

    return command


def files():
    return sorted(archives.storage().listdir("")[1])


def test_old_events_are_archived_searched_and_restored(audit, monkeypatch):
    monkeypatch.setattr(retention, "MAX_EVENTS_IN_A_FILE", 30)
    old = aged(400, 70, retention="transaction", body={"comment": "申请退款"})
    aged(300, retention="transaction")
    before = list(Event.objects.filter(pk__in=old).order_by("pk").values())
    assert audit("archive").count("Archived") == 3
    assert (found(q="退款"), verified().archived, verified().findings) == ([], 70, [])
    assert "Nothing is due" in audit("archive")
    assert "Up to 70 events of this range are archived" in audit("search", "退款")
    assert "archived" not in audit("search", "退款", "--since", "2999-01-01")
    assert audit("search", "退款", "--archives", "--limit", 40).count("申请退款") == 40
    assert "All 30 events" in audit("verify", archives.storage().path(files()[0]))

    audit("restore")
    assert list(Event.objects.filter(pk__in=old).order_by("pk").values()) == before
    assert (files(), verified().findings, verified().archived) == ([], [], 0)


@pytest.mark.parametrize(("kind", "years"), [("transaction", 7), ("interaction", 3), ("system", 1)])
def test_an_event_is_destroyed_after_its_time_and_not_before(audit, kind, years):
    aged(years * 365.25 + 40, retention=kind)
    aged(years * 365.25, 3, retention=kind)
    audit("archive", "--older-than", 0)
    result = verified()
    assert (result.destroyed, result.archived, result.findings, len(files())) == (2, 3, [], 1)
    assert "2 were destroyed" in audit("search", "--archives")


def test_a_workflow_chooses_its_class_but_money_is_always_a_transaction(db):
    desk, shop = Desk(category="internal"), Shop()
    chat = workflow(name="chat", retention="Customer interactions")(
        lambda run: [desk.pay(run), run.spawn(shop.shop, {"items": "a"}).id]
    )
    run_all(start(chat))
    classes = set(Event.objects.exclude(task=None).values_list("tool", "retention"))
    assert classes == {
        ("transfer", "transaction"),
        *((t, "interaction") for t in ("", "buy", "run.spawn")),
    }
    assert run(start(shop.shop, items="b")).retention == "transaction"


@pytest.mark.parametrize("scope", [[], ["--task", TASK], ["--until", "2999-01-01"]], ids=str)
@pytest.mark.parametrize("is_archived", [False, True])
def test_nothing_is_destroyed_under_a_hold(audit, scope, is_archived):
    aged(500, task=TASK)
    if is_archived:
        list(retention.archive(SERVER, timedelta(days=1)))
    audit("hold", "case-1", "--reason", "a claim", *scope)
    assert "Destroyed" not in audit("archive")
    assert audit("search", "thing.done", "--archives").count("thing.done") == 2
    assert "case-1 is lifted" in audit("hold", "case-1", "--lift", "--reason", "settled")
    assert "Destroyed" in audit("archive")


def test_a_hold_on_one_task_keeps_no_other(audit):
    aged(500, task=TASK)
    aged(500, 3)
    audit("hold", "case-1", "--reason", "a claim", "--task", TASK)
    audit("archive")
    assert (verified().destroyed, len(found(task=str(TASK)))) == (3, 2)


@pytest.mark.parametrize(
    "point", [(archives, "read"), (archives, "sign"), (trail, "append")], ids=lambda p: p[1]
)
def test_a_crash_during_archiving_loses_nothing(audit, monkeypatch, point):
    aged(400, retention="transaction")
    with monkeypatch.context() as patched:
        patched.setattr(*point, lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            audit("archive")
    assert (len(found(q="thing.done")), verified().findings) == (2, [])
    audit("archive")
    assert (verified().archived, len(files())) == (2, 1)


def test_a_file_that_outlived_a_crash_in_its_destruction_goes_next_time(audit, monkeypatch):
    aged(500)
    list(retention.archive(SERVER, timedelta(days=1)))
    with monkeypatch.context() as patched:
        patched.setattr(archives.storage(), "delete", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            audit("archive")
    audit("archive")
    assert (files(), verified().findings) == ([], [])


def test_events_stay_if_their_file_does_not_read_back(audit, monkeypatch):
    aged(400, retention="transaction")
    write = archives.write
    monkeypatch.setattr(archives, "write", lambda name, text: write(name, list(text)[:-1]))
    with pytest.raises(CommandError, match="cut off"):
        audit("archive")
    assert (len(found(q="thing.done")), files()) == (2, [])


def test_an_event_that_was_made_to_look_old_is_not_destroyed(audit):
    execute_without_triggers(f"UPDATE audit_event SET at = '2000-01-01' WHERE id = {add()[0]}")
    with pytest.raises(CommandError, match="not as it was sealed"):
        audit("archive")
    assert Event.objects.count() == 1


@pytest.mark.parametrize(
    "how", ["file changed", "file removed", "destroyed", "aged", "widened", "forgotten"]
)
def test_an_archive_cannot_be_used_to_make_events_vanish(audit, how):
    aged(400, retention="transaction")
    recent = add()[0]
    audit("archive")
    file = Path(archives.storage().path(files()[0]))
    {
        "file changed": lambda: file.write_bytes(file.read_bytes()[:-1]),
        "file removed": file.unlink,
        "destroyed": lambda: Archive.objects.update(is_destroyed=True),
        "aged": lambda: Archive.objects.update(retention="system"),
        "widened": lambda: [
            Archive.objects.update(leaves=[0, 1, 2]),
            execute_without_triggers(f"DELETE FROM audit_event WHERE id = {recent}"),
        ],
        "forgotten": Archive.objects.all().delete,
    }[how]()
    assert verified().findings
    with suppress(CommandError):
        audit("archive")
    assert file.exists() == (how != "file removed")


def test_a_hold_covers_children_and_cannot_be_placed_or_removed_by_a_slip(audit):
    child = Task.objects.create(parent_id=TASK, input={}, wake_at=Now())
    aged(500, task=child.pk)
    for slip in (["--task", TASK], ["case-1", "--task", UUID(int=8)]):
        with pytest.raises(CommandError):
            audit("hold", *slip, "--reason", "a claim")
    audit("hold", "case-1", "--task", TASK, "--reason", "a claim")
    with pytest.raises(DatabaseError, match="append-only"):
        LegalHold.objects.all().delete()
    assert "Nothing is due" in audit("archive")


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_an_export_that_archiving_overtakes_fails(audit, format):
    aged(400, retention="transaction")
    lines = export(SERVER, SearchForm({}).query(EVERYTHING), format).lines
    next(lines)
    audit("archive")
    with pytest.raises(Invalid, match="Export again"):
        list(lines)
