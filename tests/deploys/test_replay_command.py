"""`agentops replay` says before a deploy which open tasks would differ."""

import threading

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from agentops import File, Money, tool
from agentops.engine import comparison
from agentops.sdk import registry
from tests.batches.payables import Payables, lines_of
from tests.deploys.fleet import deploy
from tests.driving import Shop, decide, run, start, usd


@pytest.fixture
def replay(db, capsys):
    """Gives what the command prints, followed by its error."""

    def command(*arguments):
        before = everything_stored()
        try:
            call_command("replay", *arguments)
            error = ""
        except CommandError as refusal:
            error = str(refusal)
        assert everything_stored() == before
        return capsys.readouterr().out + error

    return command


def everything_stored():
    """Each row's version changes with any write, and with a lock too."""
    with connection.cursor() as cursor:
        versions = {}
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT xmin::text, xmax::text FROM "{table}" ORDER BY ctid')
            versions[table] = cursor.fetchall()
        return versions


def test_the_same_code_runs_nothing_even_if_a_call_is_approved(replay, desk, cast):
    decide(cast.reviewer, run(start(desk.pay)))
    start(desk.pay)
    run(start(deploy(lambda run: run.sleep(60))))
    assert replay() == "Open tasks compared: 3. None differs.\n"
    assert desk.paid == []


def test_tasks_are_grouped_by_their_difference_and_not_by_their_values(replay, desk):
    shop = Shop()

    def flow(run, to: str, factor=10, item="a"):
        return [shop.buy(item), desk.transfer(to, usd(9 * factor))]

    for to in ("a", "b", "c"):
        run(start(deploy(flow), to=to))
    deploy(lambda run, to, factor, item: flow(run, to, 1, "other" if to == "c" else "a"))
    payments, purchases, last = replay().split("\n\n")
    assert payments.startswith("flow: 2 tasks (")
    assert 'now calls transfer({"to": "a", "amount": {"amount": "9"' in payments
    assert payments.endswith("2 could be run again on this code.")
    assert "1 could not be run again. Its step 1 (buy) has been done" in purchases
    assert last == "Open tasks that differ: 3 of 3."


def test_one_workflow_can_be_chosen(replay, desk):
    run(start(desk.pay))
    run(start(deploy(lambda run: run.sleep(60))))
    del registry.workflows["flow"]
    assert "None differs" in replay("--workflow", "pay")
    assert "no workflow named 'flow'" in replay("--workflow", "flow")
    assert "There is no workflow 'pya'" in replay("--workflow", "pya")


def test_arguments_that_no_longer_fit_the_tool_are_found(replay, desk):
    run(start(deploy(lambda run: run.tool("transfer")("acme", usd(1)))))
    del registry.tools["transfer"]

    @tool
    def transfer(to: int, amount: Money) -> None: ...

    assert "no longer fit the tool" in replay()


def test_it_says_whether_a_crash_has_been_mended(replay):
    shop = Shop()
    assert run(start(deploy(lambda run: shop.buy("a").nonsense))).waiting_for == "code"
    assert "After an effect, the workflow raised AttributeError" in replay()
    deploy(lambda run: [shop.buy("a"), shop.buy("b")])
    assert "None differs" in replay()
    assert shop.log == ["a"]


def test_a_batch_is_compared_by_its_lines(replay):
    payables = Payables()
    payables.start(lines_of(10))
    assert "None differs" in replay()
    payables.lines = lines_of(1)
    assert "now calls run.batch" in replay()


def test_a_file_that_the_new_code_makes_is_not_saved(replay):
    @tool
    def send(letter: File) -> None: ...

    run(start(deploy(lambda run: send(File("a.txt", b"old")))))
    deploy(lambda run: send(File("a.txt", b"new")))
    assert "1 of 1" in replay()


def test_a_workflow_that_hangs_is_not_called_the_same(replay, monkeypatch):
    run(start(deploy(lambda run: run.sleep(60))))
    is_over = threading.Event()
    deploy(lambda run: is_over.wait())
    monkeypatch.setattr(comparison, "MAX_SECONDS", 0.01)
    assert "did not end within" in replay()
    is_over.set()
