import shutil

import pytest
from django.core.management import CommandError, call_command
from django.db import transaction

from agentops.health import alerts
from agentops.testing.database import execute_without_triggers
from audit import archives, sealing, tree
from audit.actions import index
from audit.actors import Actor
from audit.models import Event, VerificationState
from audit.verification import runs, state, verifier
from audit.verification.state import current_status
from audit.visibility import EVERYTHING
from tests.audit.conftest import add, archive_older_than, verified
from tests.driving import Desk, advance, in_thread, run, set_clock, start
from tests.pages import open_page

ANA = Actor("ana", "console")


@pytest.fixture
def ids(db, monkeypatch):
    """Three seals of ten events each, which take three steps."""
    monkeypatch.setattr(runs, "LEAVES_IN_A_CLOCK_STEP", 12)
    monkeypatch.setattr(verifier, "SEALS_AT_ONCE", 2)
    return [id for _ in range(3) for id in add(10)]


def finish_a_pass():
    advance(runs.BETWEEN_PASSES.total_seconds())
    for _ in range(20):
        runs.step()
        if state.load().whole is None:
            return current_status()
    pytest.fail("The pass did not end.")


def change(id, via):
    execute_without_triggers(f"UPDATE audit_event SET via = '{via}' WHERE id = {id}")


def recorded():
    events = Event.objects.filter(action__startswith="audit.verif").order_by("pk")
    return [f"{event.action} by {event.actor}" for event in events]


def test_a_pass_goes_a_step_at_a_time_and_keeps_its_place_in_the_database(ids):
    assert current_status().result is None
    runs.step()
    assert current_status().progress == (12, 30)
    result = finish_a_pass().result
    assert (result.sealed, result.anchored, result.findings) == (30, 30, [])


def test_large_events_are_read_a_few_at_a_time(db, monkeypatch):
    monkeypatch.setattr(tree, "BYTES_AT_ONCE", 2500)
    ids = add(5, body={"text": "word " * 200})
    assert [len(batch) for batch in tree.in_batches(ids)] == [2, 2, 1]
    index.catch_up()
    runs.step()
    assert state.load().whole.next_leaf == 2
    assert verified().findings == []


def test_a_result_that_is_no_news_is_recorded_once_a_day(ids):
    finish_a_pass()
    finish_a_pass()
    assert recorded() == ["audit.verified by system"]
    advance(86400)
    finish_a_pass()
    assert len(recorded()) == 2


def test_new_events_are_checked_without_waiting_for_the_next_whole_pass(ids):
    finish_a_pass()
    add()
    runs.step()
    assert current_status().newest_checked_at is not None
    (bad,) = add()
    change(bad, "api")
    runs.step()
    assert state.load().whole is None
    assert current_status().result.findings[0].startswith(f"Event {bad} of")


def test_a_finding_is_told_before_its_pass_has_ended(ids):
    change(ids[3], "api")
    runs.step()
    assert current_status().has_failed
    assert recorded() == ["audit.verification_failed by system"]


def test_a_failure_stays_until_a_whole_pass_finds_nothing(ids):
    change(ids[3], "api")
    assert finish_a_pass().has_failed
    assert finish_a_pass().has_failed
    change(ids[3], "command")
    advance(60)
    runs.step()
    assert current_status().has_failed
    assert not finish_a_pass().has_failed
    assert recorded() == ["audit.verification_failed by system", "audit.verified by system"]


def test_a_pass_that_is_past_the_damage_does_not_clear_what_the_command_has_found(ids):
    runs.step()
    change(ids[3], "api")
    assert verified().findings
    assert finish_a_pass().has_failed


def test_only_the_command_clears_what_it_has_found_with_other_seals(ids, settings, tmp_path):
    shutil.copytree(settings.AUDIT_SEALS, kept := tmp_path / "kept")
    shutil.rmtree(settings.AUDIT_SEALS)
    execute_without_triggers("DELETE FROM audit_seal WHERE size = 10")
    with pytest.raises(CommandError):
        call_command("audit", "verify", "--seals", str(kept))
    assert finish_a_pass().has_failed
    call_command("audit", "verify")
    assert not current_status().has_failed


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM audit_verificationstate",
        """UPDATE audit_verificationstate SET note = regexp_replace(note, '"Event [^"]*"', '')""",
        "DELETE FROM audit_event WHERE action = 'audit.verification_failed'",
    ],
)
def test_a_failure_is_not_cleared_by_removing_one_record_of_it(ids, statement):
    change(ids[3], "api")
    finish_a_pass()
    execute_without_triggers(statement)
    assert current_status().has_failed


def test_an_earlier_state_that_is_put_back_does_not_clear_a_failure(ids):
    finish_a_pass()
    earlier = VerificationState.objects.get()
    change(ids[3], "api")
    finish_a_pass()
    earlier.save()
    assert current_status().has_failed


def test_a_step_of_the_clock_that_the_command_was_told_of_is_remembered(ids):
    advance(-3600)
    (step,) = add()
    assert finish_a_pass().has_failed
    call_command("audit", "verify", "--clock-step", str(step))
    assert not finish_a_pass().has_failed


def test_the_files_of_archives_are_read_once_a_day_and_while_one_has_failed(db):
    set_clock(-400 * 86400)
    add()
    set_clock(0)
    (archive,) = archive_older_than(365)
    finish_a_pass()
    archives.storage().delete(archive.name)
    assert not finish_a_pass().has_failed
    advance(86400)
    assert finish_a_pass().has_failed
    assert finish_a_pass().has_failed


def test_the_clock_waits_while_events_are_being_archived(ids):
    with archives.exclusive_lock():
        in_thread(runs.step).result(60)
    assert current_status().progress is None


def test_sealing_goes_on_during_a_step(ids):
    add(sealed=False)
    with transaction.atomic():
        runs.step()
        in_thread(sealing.seal).result(60)
    assert sealing.current_status().waiting == 0


def test_the_clock_rests_for_much_longer_than_it_works_unless_someone_waits(ids, monkeypatch):
    seconds = [0.0]
    step = runs.step

    def slow_step():
        seconds[0] += 0.3
        return step()

    monkeypatch.setattr(runs, "monotonic", lambda: seconds[0])
    monkeypatch.setattr(runs, "step", slow_step)
    job = runs.Background()
    job()
    seconds[0] += 14
    job()
    assert current_status().progress == (12, 30)
    runs.request(ANA)
    job()
    assert current_status().progress == (24, 30)


def test_an_auditor_starts_a_run_and_sees_its_progress_and_result(ids, web):
    sealing.seal()
    page = open_page(web.auditor, "/audit/events/?q=n1").send(form="#verify")
    assert page.address == "/audit/events/?q=n1"
    assert "auditor has asked for a verification" in page.words("#verification")
    runs.step()
    open_page(web.operator, "/audit/").send(form="#verify")
    assert "for auditor: 12 of 36 events" in open_page(web.auditor, "/audit/").words(
        "#verification"
    )
    finish_a_pass()
    told = open_page(web.auditor, "/audit/").words("#verification")
    assert told.startswith("All 36 events that have been checked were as they were sealed.")
    assert "for auditor" in told
    assert recorded() == ["audit.verified by auditor"]


def test_a_failure_stays_on_every_page_and_export_once_its_alert_is_acknowledged(ids, web, cast):
    task = run(start(Desk(category="internal").pay))
    change(ids[3], "api")
    finish_a_pass()
    alerts.watch()
    alerts.acknowledge(cast.operator, alerts.open_alerts(EVERYTHING).get(kind="verification").pk)
    story = open_page(web.auditor, "/audit/?q=acme").link("#actions a")
    others = ("/audit/", "/audit/events/", f"/audit/events/{ids[0]}/", f"/audit/tasks/{task.pk}/")
    for address in (story, *others):
        page = open_page(web.auditor, address)
        assert "The trail failed its verification" in page.words()
        # The style sheet for printing hides these two classes.
        assert not page.has(":is(.banner, .screen) #findings")
    export = web.auditor.get("/audit/export/", {"q": "acme", "format": "jsonl"})
    assert "failed-verification" in export["Content-Disposition"]
    assert b"The trail failed its verification" in next(iter(export.streaming_content))
