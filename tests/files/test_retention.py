"""A file lives as long as an event names it, or a task or a legal hold needs it."""

from pathlib import Path
from zipfile import ZipFile

import pytest
from django.db import transaction

from agentops import File, Permanent, Run, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine import clock
from agentops.files.models import Supply
from agentops.sdk import files
from agentops.tasks import rerun
from agentops.tasks.files import access
from agentops.tasks.models import Task
from audit import archives, legal_holds, retention
from audit.actors import SERVER
from audit.format import Invalid
from audit.models import Archive, Event, FileChunk, FileContent
from tests.audit.conftest import add, archive_older_than, verified
from tests.driving import advance, in_thread, run, set_clock, start
from tests.files.samples import INVOICE, SCAN, upload

DAY = 86400


@pytest.fixture(autouse=True)
def _long_ago(db):
    """Even the users are added in the past, because the trail's time must not run backwards."""
    set_clock(-400 * DAY)


def stored_after_pruning(days=0):
    advance(days * DAY)
    clock.prune()
    return set(FileContent.objects.values_list("pk", flat=True))


def old_task(cast, then=lambda run: None, **options):
    """A task that was given the invoice 400 days ago."""

    @workflow(**options)
    def keep(run: Run, document: File) -> int:
        then(run)
        return len(document.read())

    task = run(start(keep, cast.agent, document=upload(cast.agent, INVOICE)))
    set_clock(0)
    return task


def archive_of_the_task():
    return next(each for each in archive_older_than(365) if each.retention == "transaction")


def zip_files():
    return sorted(Path(archives.storage().path("")).glob("*.zip"))


def test_an_upload_that_is_never_used_goes_after_a_day(cast):
    upload(cast.agent, INVOICE)
    assert stored_after_pruning(0.9) == {INVOICE.sha256}
    upload(cast.agent, INVOICE)
    assert stored_after_pruning(0.9) == {INVOICE.sha256}
    assert stored_after_pruning(0.2) == set()
    assert not FileChunk.objects.exists()
    assert not Supply.objects.exists()


def test_an_upload_that_is_being_given_to_a_task_is_not_pruned(cast):
    uploaded, task = upload(cast.agent, INVOICE), start(workflow(name="idle")(lambda run: None))
    advance(2 * DAY)
    with transaction.atomic():
        access.give_to_task(cast.agent, task, uploaded)
        assert in_thread(stored_after_pruning).result(60) == {INVOICE.sha256}
    assert stored_after_pruning() == {INVOICE.sha256}


def test_a_file_goes_to_the_archive_with_its_events_and_comes_back(cast):
    old_task(cast)
    assert stored_after_pruning() == {INVOICE.sha256}
    archive = archive_of_the_task()
    assert stored_after_pruning() == set()
    assert ZipFile(*zip_files()).read(INVOICE.sha256) == INVOICE.read()
    assert verified().findings == []

    retention.restore(SERVER, archive.name)
    assert stored_after_pruning(2) == {INVOICE.sha256}
    assert access.find(cast.reviewer, INVOICE.sha256).size == INVOICE.size
    assert zip_files() == []


def test_a_file_goes_when_its_archive_is_destroyed_unless_that_is_held(cast):
    task = old_task(cast, retention="system")
    archive_older_than(365)
    legal_holds.place(SERVER, "case", "a dispute", tasks=[task.pk])
    assert list(retention.destroy(SERVER)) == []
    assert len(zip_files()) == 1

    legal_holds.lift(SERVER, "case", "settled")
    assert len(list(retention.destroy(SERVER))) == 1
    assert zip_files() == []
    assert stored_after_pruning() == set()
    assert verified().findings == []


def test_a_changed_or_disowned_zip_file_is_found(cast):
    old_task(cast)
    archive = archive_of_the_task()
    zip_files()[0].write_bytes(b"changed")
    assert "The files of the archive" in str(verified().findings)
    with pytest.raises(Invalid, match="were changed"):
        retention.restore(SERVER, archive.name)
    Archive.objects.update(files_sha256="")
    assert "forged or changed" in str(verified().findings)


def test_content_that_was_tampered_with_stops_the_archiving(cast):
    task = old_task(cast)
    FileChunk.objects.update(data=bytes(INVOICE.size))
    with pytest.raises(Invalid, match="does not match its SHA-256"):
        archive_older_than(365)
    assert Event.objects.filter(task=task.pk).exists()
    assert archives.storage().listdir("")[1] == []


def test_a_later_event_of_any_kind_keeps_its_files(cast):
    old_task(cast)
    others = [File(f"{number}.txt", b"%d" % number) for number in range(199)]
    files.save(others)
    add(body={"lines": [{"evidence": [file.describe()]} for file in (INVOICE, *others)]})
    SCAN.to_json()
    archive_older_than(365)
    assert stored_after_pruning(2) == {file.sha256 for file in (INVOICE, *others)}


def test_a_task_that_outlasts_its_events_keeps_its_file(cast):
    task = old_task(cast, then=lambda run: run.sleep(401 * DAY))
    archive_older_than(365)
    assert stored_after_pruning(2) == {INVOICE.sha256}
    assert run(task).result == INVOICE.size
    assert stored_after_pruning(8) == set()


def test_a_rerun_keeps_the_files_of_its_checkpoints(cast):
    failures = [Permanent("not yet")]
    fetch = tool(name="fetch", effect="read")(lambda: SCAN)

    @tool(effect="read")
    def check() -> None:
        if failures:
            raise failures.pop()

    def fetch_and_wait(run):
        fetch()
        check()
        run.wait_for("never")

    task = old_task(cast, then=fetch_and_wait)
    run(rerun.rerun(THE_SERVER, task.pk, "try again"))
    archive_older_than(365)
    assert SCAN.sha256 in stored_after_pruning()
    assert Task.objects.get(pk=task.pk).pruned_at


def test_a_legal_hold_keeps_even_an_unused_upload(cast):
    upload(cast.agent, INVOICE)
    legal_holds.place(SERVER, "all", "an inquiry")
    assert stored_after_pruning(2) == {INVOICE.sha256}
    legal_holds.lift(SERVER, "all", "closed")
    assert stored_after_pruning(2) == set()


def test_a_secret_that_occurs_in_a_digest_leaves_the_file_named(cast):
    @workflow
    def pay(run: Run, password: str, document: File) -> None: ...

    task = start(pay, password=INVOICE.sha256[:4], document=INVOICE.to_json())
    shown = Event.objects.get(task=task.pk).body["input"]
    assert shown == {"password": "[redacted]", "document": INVOICE.describe()}
