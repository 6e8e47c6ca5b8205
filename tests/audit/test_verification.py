import shutil

import pytest
from django.core.management import CommandError, call_command
from django.db import transaction

from agentops.testing.database import execute_without_triggers
from audit import seal_files, sealing, signing, tree
from audit.format.merkle import Frontier
from audit.models import Event, Head, Leaf, Pending, Seal
from audit.verification import runs
from tests.audit.conftest import add, verified
from tests.driving import Desk, advance, decide, in_thread, run, start, until_blocked

COPY = """
    INSERT INTO audit_event (id, at, retention, action, actor, via, tool, body, search, currency)
    SELECT {}, at, retention, action, actor, via, tool, body, search, currency
    FROM audit_event LIMIT 1
"""


@pytest.fixture
def ids(db, monkeypatch):
    """Seven seals of ten events each."""
    monkeypatch.setattr(runs, "LEAVES_AT_ONCE", 25)
    return [id for _ in range(7) for id in add(10)]


def cut_to(size):
    """As restoring a backup would."""
    frontier = Frontier()
    for stub in tree.read_leaves(0, size).values():
        frontier.add(stub.hash())
    execute_without_triggers(
        f"DELETE FROM audit_leaf WHERE index >= {size}",
        f"DELETE FROM audit_node WHERE (index + 1) << level > {size}",
        f"DELETE FROM audit_seal WHERE size > {size}",
    )
    Head.objects.update(size=size, frontier=frontier.packed())


def test_what_the_engine_writes_verifies(cast, capsys):
    task = run(start(Desk().pay, to="北京 \x00 \ud800", by=cast.agent))
    decide(cast.reviewer, task)
    run(task)
    add(body={"odd": [float("nan"), 2**70, 1e22, -0.0, "\ud83d" + "\ude00"]})
    count = Event.objects.count()
    call_command("audit", "verify")
    assert capsys.readouterr().out.startswith(f"All {count} sealed events are as they were")
    assert Event.objects.latest("pk").action == "audit.verified"


@pytest.mark.parametrize(
    ("change", "told"),
    [
        *(
            (f"{column} = 'x'", "was changed")
            for column in ("action", "actor", "via", "tool", "retention")
        ),
        ("""body = '{"n": "other"}'""", "was changed"),
        ("body = 'no JSON'", "was changed"),
        ("at = at + interval '1 microsecond'", "was changed"),
        ("task = gen_random_uuid()", "was changed"),
        ("at = 'infinity'", "was changed"),
        ("salt = gen_random_uuid()", "was changed"),
        *(
            (change, "had its search columns changed")
            for change in (
                "search = ''",
                "pairs = '{1}'",
                "approvers = '{x}'",
                "amount = 1",
                "currency = 'X'",
            )
        ),
    ],
)
def test_a_changed_event_is_named(ids, change, told):
    execute_without_triggers(f"UPDATE audit_event SET {change} WHERE id IN ({ids[33]}, {ids[60]})")
    first, _ = verified().findings
    assert (first.startswith(f"Event {ids[33]} of"), told in first) == (True, True)


def test_the_command_fails_and_the_trail_records_it(ids, capsys):
    execute_without_triggers(f"DELETE FROM audit_event WHERE id = {ids[-1]}")
    with pytest.raises(CommandError, match="not as it was sealed"):
        call_command("audit", "verify")
    assert capsys.readouterr().out.endswith("was removed.\n")
    assert Event.objects.latest("pk").action == "audit.verification_failed"


def test_an_event_removed_with_its_leaf_is_placed(ids):
    execute_without_triggers(
        *(
            f"DELETE FROM audit_{rows} = {ids[33]}"
            for rows in ("event WHERE id", "leaf WHERE event_id")
        )
    )
    assert verified().findings[0].startswith(f"The event after event {ids[32]} of")


def test_an_event_changed_with_its_leaf_is_placed_between_two_seals(ids):
    execute_without_triggers(f"UPDATE audit_event SET via = 'api' WHERE id = {ids[33]}")
    (record,) = tree.records(Event.objects.filter(pk=ids[33]))
    execute_without_triggers(
        f"UPDATE audit_leaf SET digest = '\\x{record.digest().hex()}' WHERE index = 33"
    )
    assert f"among events {ids[30]} to {ids[39]}" in verified().findings[0]


def test_an_event_inserted_past_the_triggers_is_named(ids):
    execute_without_triggers(COPY.format(-1))
    assert verified().findings[0].startswith("Event -1 of")


def test_an_event_inserted_with_a_past_time_is_named_although_the_clock_seals_it(ids):
    advance(3600)
    add()
    execute_without_triggers(COPY.format(-1), "INSERT INTO audit_pending VALUES (-1)")
    add()
    assert ["Event -1" in text and "past time" in text for text in verified().findings] == [True]


@pytest.mark.parametrize("size", [0, 40])
def test_a_trail_cut_off_with_its_seals_is_caught_from_outside(ids, size):
    cut_to(size)
    execute_without_triggers(f"DELETE FROM audit_event WHERE id >= {ids[size]}")
    assert f"it has {size} sealed events, and had 70" in verified().findings[0]


def test_a_history_that_the_clock_was_made_to_seal_again_is_caught_from_outside(ids, settings):
    cut_to(30)
    execute_without_triggers(f"UPDATE audit_event SET via = 'api' WHERE id = {ids[33]}")
    Pending.objects.bulk_create(Pending(id) for id in ids[30:])
    add()
    assert f"differs from it over events {ids[30]} to {ids[39]}" in verified().findings[0]
    shutil.rmtree(settings.AUDIT_SEALS)
    assert (verified().findings, verified().anchored > 0) == ([], True)


@pytest.mark.parametrize(
    ("statement", "told"),
    [
        ("UPDATE audit_node SET hash = '' WHERE level = 5 AND index = 1", "stored proofs"),
        ("DELETE FROM audit_node", "stored proofs"),
        ("INSERT INTO audit_seal VALUES (1e12, 'x')", "not signed"),
        ("UPDATE audit_leaf SET at = 'infinity' WHERE index = 5", "leaves 0 to 24"),
        ("UPDATE audit_seal SET note = 'x' WHERE size = 20", "seal"),
        ("DELETE FROM audit_seal WHERE size = 70", "No seal covers"),
        ("UPDATE audit_leaf SET at = at - interval '1 second' WHERE index = 5", "with its leaf"),
        ("UPDATE audit_leaf SET retention = 'x' WHERE index = 5", "with its leaf"),
    ],
)
def test_the_tree_itself_is_checked(ids, statement, told):
    execute_without_triggers(statement)
    assert told in " ".join(verified().findings)


def test_seals_made_with_another_key_are_not_trusted(db, settings, tmp_path):
    own, settings.AUDIT_SEED, settings.AUDIT_SEALS = (
        settings.AUDIT_SEED,
        bytes(32),
        tmp_path / "theirs",
    )
    add()
    settings.AUDIT_SEED, settings.AUDIT_SEALS = own, tmp_path / "ours"
    assert verified().findings == ["The latest seal is not signed by a trusted key."]


def test_a_new_key_carries_the_trail_on(ids, settings):
    settings.AUDIT_SEED = bytes(32)
    add()
    assert (verified().findings, len(signing.trusted_keys())) == ([], 2)


def test_without_seals_from_outside_it_warns(ids, settings, capsys):
    shutil.rmtree(settings.AUDIT_SEALS)
    call_command("audit", "verify")
    assert "Warning: the seals outside the database cover only 0" in capsys.readouterr().out


def test_a_seal_that_a_crash_cut_short_harms_no_other(ids, settings):
    (file,) = settings.AUDIT_SEALS.glob("*.jsonl")
    file.write_bytes(file.read_bytes()[:-20])
    add()
    result = verified()
    assert (result.findings, result.anchored) == ([], 71)


def test_two_clocks_seal_each_event_once(ids):
    add(3, sealed=False)
    with transaction.atomic():
        sealing.seal()
        other = in_thread(sealing.seal)
        until_blocked()
    other.result()
    assert (Leaf.objects.count(), Seal.objects.count(), verified().findings) == (73, 8, [])


def test_small_steps_into_the_past_add_up_and_a_known_one_can_be_named(ids):
    steps = []
    for _ in range(4):
        advance(-600)
        steps += add(sealed=False)
    for _ in ("waiting", "sealed"):
        assert [f"--clock-step {steps[1]}." in text for text in verified().findings] == [True]
        sealing.seal()
    call_command("audit", "verify", "--clock-step", str(steps[1]), "--clock-step", str(steps[3]))


def test_a_second_row_with_the_same_id_hides_no_change(ids):
    execute_without_triggers(
        "CREATE TABLE twin () INHERITS (audit_event)",
        f"INSERT INTO twin SELECT * FROM audit_event WHERE id = {ids[3]}",
        f"UPDATE ONLY audit_event SET via = 'api' WHERE id = {ids[3]}",
    )
    try:
        assert verified().findings[0].startswith(f"Event {ids[3]} of")
    finally:
        execute_without_triggers("DROP TABLE twin")


@pytest.mark.parametrize(
    "statement", ["DELETE FROM audit_head", "UPDATE audit_head SET frontier = ''"]
)
def test_no_root_is_signed_on_the_word_of_the_head(ids, statement):
    execute_without_triggers(statement)
    add()
    assert (verified().findings, Leaf.objects.count() > 70) == ([], True)


def test_a_seal_that_could_not_be_kept_outside_is_kept_later(ids, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(seal_files, "_append", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            add()
    sealing.save_latest_seal()
    assert verified().anchored == 71
