"""Our own sentences are stored as codes, and are put into words when they are read."""

import copy
import json
from collections import Counter
from importlib import import_module
from string import Formatter

import pytest
from django.db import connection

from agentops import Permanent
from agentops.tasks.wording import ReportLine, WaitingNote
from approvals.reasons import Reason
from audit import messages
from tests.driving import Desk, fresh, pending, raising, run, start
from tests.installation import PROJECT


@pytest.fixture(scope="module", autouse=True)
def import_every_wording():
    for package in ("agentops", "approvals", "audit"):
        for path in (PROJECT / package).rglob("*.py"):
            if "(Wording):" in path.read_text("utf-8"):
                import_module(".".join(path.relative_to(PROJECT).with_suffix("").parts))


def wordings():
    return [each for kind in messages.Wording.__subclasses__() for each in kind]


def stored(column, table):
    with connection.cursor() as cursor:
        return json.loads(cursor.execute(f"SELECT {column} FROM {table}").fetchone()[0])


def test_no_two_wordings_share_a_code():
    names = Counter(name for kind in messages.Wording.__subclasses__() for name in kind.__members__)
    # A second member with the same template would be an alias, and be missing from wordings().
    assert names == Counter({wording.name for wording in wordings()})


def test_every_wording_comes_back_from_its_stored_form():
    for wording in wordings():
        names = [name for _, name, _, _ in Formatter().parse(wording.value) if name]
        message = wording(**dict.fromkeys(names, "{a value}"))
        back = messages.from_json(json.loads(json.dumps(messages.to_json(message))))
        assert back == message
        assert wording.made(back)


def test_text_that_only_reads_the_same_is_not_that_message():
    assert not WaitingNote.GO_AHEAD_OFFERED.made(WaitingNote.GO_AHEAD_OFFERED.value)


def test_a_message_inside_another_keeps_its_code():
    outer = ReportLine.CHILD_DEGRADED(child="pay 1", note=ReportLine.WENT_ON_WITHOUT(error="mail"))
    back = messages.from_json(messages.to_json(copy.deepcopy(outer)))
    assert ReportLine.WENT_ON_WITHOUT.made(back.values["note"])


def test_a_reason_is_stored_as_its_code(db):
    run(start(Desk().pay))
    assert stored("reasons", "approvals_approval") == [{"code": "external_action", "values": {}}]


def test_a_waiting_note_is_stored_as_its_code_and_values(db):
    run(start(Desk(raising(TimeoutError()), category="internal").pay))
    note = {"code": "ask_operator_later", "values": {"tool": "transfer"}}
    assert stored("waiting_note", "tasks_task") == note


@pytest.mark.parametrize("wording", [Reason.EXTERNAL_ACTION, ReportLine.CAN_BE_RERUN])
def test_stored_rows_follow_a_new_wording(db, monkeypatch, wording):
    waiting = run(start(Desk().pay))
    failed = run(start(Desk(raising(Permanent()), category="internal").pay))
    monkeypatch.setattr(wording, "_value_", "In other words.")
    assert "In other words." in [*pending(waiting).reasons, *fresh(failed).report["next"]]
