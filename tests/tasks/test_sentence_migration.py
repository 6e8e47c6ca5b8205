"""The migration that turns stored sentences into codes leaves every row reading the same."""

import json
from importlib import import_module
from string import Formatter

import pytest
from django.db import connection

from agentops import Permanent
from agentops.tasks.models import Task
from agentops.tasks.wording import ReportLine, WaitingNote
from approvals.reasons import Reason
from tests.driving import Desk, fresh, pending, raising, run, start

migration = import_module("agentops.tasks.migrations.0005_sentences_to_codes")
TABLES = [migration.WAITING_NOTES, migration.STEP_NOTES, migration.REPORT_LINES, migration.REASONS]


@pytest.mark.parametrize("templates", TABLES, ids=["waits", "steps", "reports", "reasons"])
def test_each_sentence_gets_its_own_code_and_values(templates):
    for code, template in templates.items():
        names = [name for _, name, _, _ in Formatter().parse(template) if name]
        values = {name: "pay 0123abcd" if name == "child" else f"<{name}>" for name in names}
        expected = {"code": code, "values": values}
        assert migration.coded(template.format_map(values), templates) == expected


def test_other_text_stays_as_it_is():
    assert migration.coded("Pay 90 USD to acme", migration.WAITING_NOTES) == "Pay 90 USD to acme"


def test_stored_rows_are_converted(db):
    waiting = run(start(Desk().pay))
    failed = run(start(Desk(raising(Permanent()), category="internal").pay))
    report, reasons = failed.report, pending(waiting).reasons
    with connection.schema_editor() as editor:
        editor.execute(
            "UPDATE tasks_task SET waiting_note = %s WHERE id = %s",
            ["It may run, and waits for its agent to claim the go-ahead.", waiting.pk],
        )
        editor.execute(
            "UPDATE tasks_task SET report = %s, error = %s WHERE id = %s",
            [json.dumps(report), "It did not finish before its join ran out.", failed.pk],
        )
        editor.execute("UPDATE approvals_approval SET reasons = %s", [json.dumps(reasons)])
        migration.store_codes(None, editor)

    assert WaitingNote.GO_AHEAD_OFFERED.made(fresh(waiting).waiting_note)
    assert Reason.EXTERNAL_ACTION.made(pending(waiting).reasons[0])
    assert fresh(failed).report == report
    assert ReportLine.CAN_BE_RERUN.made(fresh(failed).report["next"][0])
    assert Task.objects.get(missed_its_join=True) == failed
