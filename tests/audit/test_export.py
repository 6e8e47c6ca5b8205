import csv
import io

import pytest
from django.core.management import CommandError, call_command

from agentops import tool
from agentops.testing.database import execute_without_triggers
from audit import export, signing
from audit.models import Event
from tests.audit.conftest import add
from tests.driving import (
    PAST_SETTLING,
    Desk,
    Shop,
    advance,
    decide,
    raising,
    run,
    set_policy,
    start,
    start_calling,
)
from tests.installation import Installation

pytestmark = pytest.mark.usefixtures("db")


@pytest.fixture
def exported(tmp_path):
    def write(name, *arguments):
        call_command("audit", "export", str(tmp_path / name), *arguments)
        return tmp_path / name

    return write


def rows(file):
    assert file.read_bytes().startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(file.read_bytes().decode("utf-8-sig"), newline="")))


def test_a_filtered_export_verifies_with_no_database_and_only_the_public_key(
    exported, tmp_path, monkeypatch
):
    monkeypatch.setattr(export, "IDS_AT_ONCE", 7)
    for _ in range(3):
        add(50)
    add(body={"n": "n7 北京 \ud800", "x": [float("inf"), 0.1, 2**70]}, sealed=False)
    file = exported("some.jsonl", "n7")
    elsewhere = Installation(tmp_path, DATABASE_URL="postgresql://unused/never")
    assert "--key" in elsewhere.attempt("audit", "verify", str(file)).stderr
    told = elsewhere.command("audit", "verify", "--key", str(signing.signer().key), str(file))
    assert not elsewhere.home.path.exists()
    assert told.startswith("All 4 events are as")
    assert Event.objects.get(action="audit.exported").body == {
        "format": "jsonl",
        "query": {"q": "n7"},
    }


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        (
            lambda lines: [line.replace('"n1"', '"n9"') for line in lines],
            "Line 3: event .* is not as",
        ),
        (lambda lines: lines[:2] + lines[3:], "4 events were exported, and the file has 3"),
        (lambda lines: lines[:2] + lines[1:], "4 events were exported, and the file has 5"),
        (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "swapped"),
        (
            lambda lines: [lines[0].replace('"query": {}', '"query": 1'), *lines[1:]],
            "header was changed",
        ),
        (
            lambda lines: [line.replace('"actor"', '"actor": "x", "actor"') for line in lines],
            "rewritten",
        ),
        (lambda lines: lines[:-1], "cut off after 4 events"),
        (lambda lines: lines + lines, "after the signed end"),
        (lambda lines: lines[1:], "Line 1: it is not a line of"),
        (lambda lines: [], "cut off"),
    ],
)
def test_an_export_that_was_touched_fails(exported, edit, told):
    add(3)
    file = exported("all.jsonl")
    file.write_text("\n".join(edit(file.read_text().splitlines())))
    with pytest.raises(CommandError, match=told):
        call_command("audit", "verify", str(file))


def test_an_export_that_has_been_through_windows_verifies(exported, capsys):
    file = exported("all.jsonl")
    file.write_bytes((file.read_text() + "\n").replace("\n", "\r\n").encode("utf-8-sig"))
    call_command("audit", "verify", str(file))
    assert "All 1 events" in capsys.readouterr().out


def test_an_export_may_be_compressed(exported, capsys):
    call_command("audit", "verify", str(exported("all.jsonl.gz")))
    assert "All 1 events" in capsys.readouterr().out


def test_an_export_of_a_changed_event_does_not_verify(exported):
    execute_without_triggers(f"UPDATE audit_event SET actor = 'x' WHERE id = {add()[0]}")
    with pytest.raises(CommandError, match="Line 2"):
        call_command("audit", "verify", str(exported("all.jsonl")))


def test_a_process_with_another_key_refuses_and_keeps_the_earlier_file(exported, settings):
    before = exported("all.jsonl").read_text()
    settings.AUDIT_SEED = bytes(32)
    with pytest.raises(CommandError, match="AGENTOPS_AUDIT_KEY"):
        exported("all.jsonl")
    assert (settings.AUDIT_SEALS.parent / "all.jsonl").read_text() == before


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1", "\uff1d1"])
def test_no_cell_becomes_a_formula(exported, text):
    add(body={"comment": text, "output": text}, tool=text)
    row = rows(exported("all.csv"))[0]
    assert [row[name] for name in ("comment", "output", "tool")] == [f"'{text}"] * 3


def test_a_csv_keeps_its_text_and_its_rows(exported):
    add(
        body={"comment": 'Zürich 北京, "a"\nb', "output": "x" * 40_000, "input": {"to": "é \ud800"}}
    )
    row, _ = rows(exported("all.CSV"))
    assert (row["comment"], row["input"]) == ('Zürich 北京, "a"\nb', '{"to": "é \\ud800"}')
    assert (len(row["output"]) < 32_767, "cut;" in row["output"]) == (True, True)


def test_each_effect_has_one_row_however_it_was_settled(cast, exported):
    set_policy("min_confidence: 0.5")
    desk = Desk(raising(TimeoutError()), unique="to")
    for to in ("doubted", "plain"):
        task = run(start(desk.pay, cast.agent, to=to))
        decide(cast.reviewer, task)
        run(task)
        advance(PAST_SETTLING)
        if run(task).waiting_for:
            decide(cast.operator, task, "happened", results=["found"])
            run(task)
    run(start(desk.pay, to="plain"))
    run(start(Shop().shop, items="a unsold"))
    run(start_calling(tool(name="read", effect="read")(lambda: 1)))

    doubted, plain, bought, undone = rows(exported("bank.csv", "--format", "effects"))
    names = [
        "idempotency_key",
        "amount",
        "result",
        "makers",
        "checkers",
        "policy_version",
        "settled_by",
    ]
    assert [[row[name] for name in names] for row in (doubted, plain)] == [
        [desk.keys[0], "90", "found", "agent", "reviewer", "1", "operator"],
        [desk.keys[1], "90", "receipt-2", "agent", "reviewer", "1", ""],
    ]
    assert (undone["tool"], undone["undoes"]) == ("buy.undo", bought["idempotency_key"])
