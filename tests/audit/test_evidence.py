from contextlib import contextmanager
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command

from agentops.commands.audit import verify_file
from agentops.tasks import actions, pruning, submit
from agentops.tasks.models import Task
from agentops.testing.database import execute_without_triggers
from audit import evidence, retention, sealing, signing, tallies, tree
from audit.actors import SERVER
from audit.evidence import Evidence
from audit.models import Event, Tally
from tests.audit.conftest import archive_older_than, verified
from tests.driving import (
    Desk,
    Shop,
    advance,
    begin,
    decide,
    run,
    run_all,
    set_clock,
    start,
)
from tests.pages import open_page

pytestmark = pytest.mark.usefixtures("db")
DAY = 86400


@pytest.fixture
def parent(cast):
    """It has ended, and its one child has made a reviewed payment."""
    desk = Desk()
    parent = run_all(begin(lambda run: len(run.join([run.spawn(desk.pay, {})])), cast.agent))
    sealing.seal()
    decide(cast.reviewer, parent.children.get())
    run_all()
    sealing.seal()
    return parent


@pytest.fixture
def check_export(tmp_path):
    def check(task, format="evidence"):
        file = tmp_path / "export.jsonl"
        call_command("audit", "export", str(file), "--task", str(task.pk), "--format", format)
        return " ".join(verify_file.verify(file, {signing.signer().key}))

    return check


@contextmanager
def tampered(id, statement):
    """As the database's owner, who then puts the event back."""
    execute_without_triggers(
        f"CREATE TABLE kept AS SELECT * FROM audit_event WHERE id = {id}",
        f"{statement} WHERE id = {id}",
    )
    try:
        yield
    finally:
        execute_without_triggers(
            f"DELETE FROM audit_event WHERE id IN ({id}, -{id})",
            "INSERT INTO audit_event SELECT * FROM kept",
            "DROP TABLE kept",
        )


def verdict_on_page(client, task):
    page = open_page(client, f"/audit/tasks/{task.pk}/")
    return page.html.select_one("#completeness")["data-verdict"]


def event_ids():
    return list(Event.objects.exclude(task=None).order_by("pk").values_list("pk", flat=True))


def test_whole_evidence_says_so_and_has_the_effects_of_children(web, parent, check_export):
    page = open_page(web.auditor, f"/audit/tasks/{parent.pk}/")
    assert page.words("#completeness").startswith(f"No event is missing. All {len(event_ids())}")
    assert "acme 90 USD Done receipt-1 agent Approved by reviewer." in page.words("#effects")
    assert {each["data-proof"] for each in page.html.select("[data-proof]")} == {"verified"}
    assert f"No sealed event of task {parent.pk} and its relatives is missing" in check_export(
        parent
    )
    assert f"No sealed event of task {parent.pk} is missing" in check_export(parent, "jsonl")


@pytest.mark.parametrize(
    "statement", ["DELETE FROM audit_event", "UPDATE audit_event SET actor = 'mallory'"]
)
def test_tampering_with_each_event_in_turn_shows_on_the_page_and_in_the_export(
    web, parent, check_export, statement
):
    ids = event_ids()
    assert len(ids) > 12
    for id in ids:
        with tampered(id, statement):
            page = open_page(web.auditor, f"/audit/tasks/{parent.pk}/")
            assert f"Event {id} of" in page.words("#completeness")
            assert len(page.html.select("[data-gap]")) == 1
            with pytest.raises(CommandError, match=f"not complete. Event {id} of"):
                check_export(parent)
    assert verdict_on_page(web.auditor, parent) == "complete"


@pytest.mark.parametrize(
    "change",
    [
        "body = 'no JSON'",
        "body = '[]'",
        """body = '{"step": {}, "amount": {"amount": "NaN"}, "shown": 5, "approval": []}'""",
        "at = 'infinity'",
        "at = '-infinity'",
        "task = gen_random_uuid()",
        "task = NULL",
        "id = -id",
        "approvers = '{operator}'",
        "search = ''",
    ],
)
def test_any_kind_of_change_shows_and_breaks_no_page(web, parent, check_export, change):
    approval = Event.objects.get(action="approval.approved").pk
    story = open_page(web.auditor, "/audit/?q=kind:call").link("#actions a")
    with tampered(approval, f"UPDATE audit_event SET {change}"):
        assert verdict_on_page(web.auditor, parent) == "broken"
        assert "missing or changed" in open_page(web.auditor, story).words()
        for address in ("/audit/", "/audit/events/", f"/audit/events/{approval}/"):
            assert web.auditor.get(address).status_code in (200, 404)
        assert b"".join(web.auditor.get("/audit/export/?format=csv").streaming_content)
        with pytest.raises(CommandError, match="not complete"):
            check_export(parent, "jsonl")


@pytest.mark.parametrize("format", ["csv", "effects", "actions"])
def test_the_name_of_a_spreadsheet_says_that_events_are_missing(web, parent, format):
    with tampered(event_ids()[-1], "DELETE FROM audit_event"):
        response = web.auditor.get("/audit/export/", {"task": parent.pk, "format": format})
    assert response["Content-Disposition"].endswith('-incomplete.csv"')


@pytest.mark.parametrize(
    "statements",
    [
        ["DELETE FROM audit_tally"],
        ["DELETE FROM audit_tally", "UPDATE audit_leaf SET task = NULL"],
        ["UPDATE audit_tally SET note = replace(note, 'whole', 'partial')"],
        ["UPDATE audit_tally SET note = (SELECT min(note) FROM audit_tally)"],
        [
            "DELETE FROM audit_event WHERE action = 'task.completed'",
            "UPDATE audit_leaf SET task = NULL WHERE event_id NOT IN (SELECT id FROM audit_event)",
        ],
        [
            "DELETE FROM audit_event WHERE action = 'approval.approved'",
            "DELETE FROM audit_leaf WHERE event_id NOT IN (SELECT id FROM audit_event)",
        ],
        [f"DELETE FROM audit_{rows} WHERE task IS NOT NULL" for rows in ("event", "leaf", "tally")],
    ],
)
def test_covering_the_tracks_shows_too(web, parent, statements):
    execute_without_triggers(*statements)
    assert verdict_on_page(web.auditor, parent) == "broken"
    assert verified().findings


def test_an_event_that_was_changed_with_its_leaf_is_not_called_verified(web, parent):
    approval = Event.objects.filter(action="approval.approved")
    execute_without_triggers(f"UPDATE audit_event SET via = 'x' WHERE id = {approval.get().pk}")
    (record,) = tree.records(approval)
    execute_without_triggers(
        f"UPDATE audit_leaf SET digest = '\\x{record.digest().hex()}' WHERE event_id = {record.id}"
    )
    page = open_page(web.auditor, f"/audit/tasks/{record.task}/")
    assert {each["data-proof"] for each in page.html.select("[data-proof]")} == {"in_doubt"}


def test_an_earlier_tally_that_is_put_back_hides_no_last_events(cast, desk):
    task = run(start(desk.pay))
    sealing.seal()
    earlier, last = Tally.objects.get(), Event.objects.latest("pk").pk
    decide(cast.reviewer, task)
    run(task)
    sealing.seal()
    earlier.save()
    execute_without_triggers(
        f"DELETE FROM audit_event WHERE id > {last}",
        f"UPDATE audit_leaf SET task = NULL WHERE event_id > {last}",
    )
    assert "was removed. It may have been one of these" in evidence.gather(task.pk).problems[0]


def test_the_sealer_does_not_sign_over_a_tally_that_was_changed(cast, desk):
    task = run(start(desk.pay))
    sealing.seal()
    execute_without_triggers("UPDATE audit_tally SET note = 'x' || note")
    decide(cast.reviewer, task)
    sealing.seal()
    assert tallies.read([task.pk]) == {task.pk: None}


def test_a_tally_goes_on_under_a_new_key(cast, desk, settings, check_export):
    ended, open = run(begin(lambda run: 1)), run(start(desk.pay))
    sealing.seal()
    settings.AUDIT_SEED = bytes(32)
    decide(cast.reviewer, open)
    sealing.seal()
    assert "is missing" in check_export(ended)
    assert "is missing" in check_export(open)
    assert verified().findings == []


def test_an_outsider_works_the_count_out_and_does_not_take_the_exporters_word(
    parent, check_export, monkeypatch
):
    every_id = Evidence.intact_ids
    monkeypatch.setattr(Evidence, "intact_ids", lambda *arguments: every_id(*arguments)[:-1])
    with pytest.raises(CommandError, match="events, and the file has others"):
        check_export(parent)


def test_an_outsider_notices_a_child_that_was_left_out(parent, check_export, monkeypatch):
    monkeypatch.setattr(Evidence, "_exported", lambda self, _: [self.records[self.task]])
    with pytest.raises(
        CommandError, match=f"nothing of the events of task {parent.children.get().pk}"
    ):
        check_export(parent)


def test_a_childs_evidence_has_the_undoing_by_its_parent(web):
    shop = Shop()
    parent = run_all(
        begin(lambda run: [run.join([run.spawn(shop.shop, {"items": "lamp"})]), shop.buy("unsold")])
    )
    sealing.seal()
    child = parent.children.get()
    effects = open_page(web.auditor, f"/audit/tasks/{child.pk}/").words("#effects")
    assert "Undone" in effects
    assert "unsold" not in effects
    undone = Event.objects.get(action="attempt.succeeded", tool="buy.undo")
    with tampered(undone.pk, "DELETE FROM audit_event"):
        assert verdict_on_page(web.auditor, child) == "broken"


def test_a_secret_cannot_mask_the_id_of_a_child(cast, monkeypatch):
    desk, child_id = Desk(category="internal"), uuid4()
    related_task = submit.related_task
    monkeypatch.setattr(
        "agentops.engine.run_methods.related_task",
        lambda task, **fields: related_task(task, id=child_id, **fields),
    )
    flow = begin(lambda run: len(run.join([run.spawn(desk.pay, {})])))
    Task.objects.update(metadata={"token": str(child_id)[:8]})
    assert child_id in evidence.gather(run_all(flow).pk).records


def test_an_open_task_says_that_more_will_come(web, desk):
    task = run(start(desk.pay))
    assert (
        "Nothing of it is sealed yet" in open_page(web.auditor, f"/audit/tasks/{task.pk}/").words()
    )
    sealing.seal()
    assert evidence.gather(task.pk).limits == [
        "The work has not ended, so there will be more events."
    ]


def test_evidence_outlives_pruning(web, parent):
    advance(31 * DAY)
    pruning.prune()
    sealing.seal()
    assert not parent.steps.exists()
    assert verdict_on_page(web.auditor, parent) == "complete"


def test_archived_events_are_accounted_for(web, cast, desk, check_export):
    set_clock(-400 * DAY)
    task = run(start(desk.pay))
    set_clock(0)
    actions.cancel(cast.operator, task.pk)
    run(task)
    archives = archive_older_than(365)
    assert verdict_on_page(web.auditor, task) == "partly_archived"
    assert "is unaccounted for. Events that are in an archive, and not here: 4" in check_export(
        task
    )
    execute_without_triggers("UPDATE audit_archive SET count = count + 1")
    assert verdict_on_page(web.auditor, task) == "broken"
    execute_without_triggers("UPDATE audit_archive SET count = count - 1")
    for archive in archives:
        retention.restore(SERVER, archive.name)
    assert verdict_on_page(web.auditor, task) == "complete"


def test_an_unknown_task_is_not_found(web):
    assert web.auditor.get(f"/audit/tasks/{uuid4()}/").status_code == 404


class TestFromBeforeTallies:
    @pytest.fixture
    def old(self, cast, desk, monkeypatch):
        """A task that waits for its approval, as an earlier version recorded and sealed it."""
        with monkeypatch.context() as earlier:
            earlier.setattr(submit, "PROMISE", "earlier")
            task = run(start(desk.pay))
        self.seal_as_before()
        return task

    def seal_as_before(self):
        sealing.seal()
        execute_without_triggers("DELETE FROM audit_tally", "UPDATE audit_leaf SET task = NULL")

    @pytest.mark.parametrize("ends_before_the_upgrade", [True, False])
    def test_it_is_not_called_complete(self, web, cast, old, check_export, ends_before_the_upgrade):
        decide(cast.reviewer, old)
        run(old)
        self.seal_as_before() if ends_before_the_upgrade else sealing.seal()
        told = open_page(web.auditor, f"/audit/tasks/{old.pk}/").words("#completeness")
        assert told.startswith("It cannot be shown that no event is missing.")
        assert "It cannot be shown that these are all the events" in check_export(old)
        assert verified().findings == []

    def test_a_removed_event_is_still_found_from_its_leaf(self, cast, old):
        decide(cast.reviewer, old)
        run(old)
        self.seal_as_before()
        for id in event_ids():
            with tampered(id, "DELETE FROM audit_event"):
                assert evidence.gather(old.pk).verdict == "broken"
