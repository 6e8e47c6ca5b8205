import pytest
from django.core.management import CommandError, call_command

from agentops import Permanent, tool, workflow
from tests.driving import Desk, Shop, beating, begin, raising, run, start


@pytest.fixture
def said(db, capsys):
    def command(*arguments):
        call_command(*map(str, arguments))
        return capsys.readouterr().out

    return command


def test_pause_send_resume_and_show(said):
    task = run(begin(lambda run: run.wait_for("paid")))
    short = str(task.pk)[:8].upper()
    said("task", "pause", short, "--reason", "a look")
    said("task", "send", short, "paid", "--payload", '{"by": "card"}')
    assert "Paused by server: a look" in said("task", "show", run(task).pk)
    said("task", "resume", short)
    assert 'Result: {"by": "card"}' in said("task", "show", run(task).pk)


@pytest.mark.parametrize(
    ("flags", "line"), [([], "Undone: Buy a"), (["--no-rollback"], "Done, and not undone: Buy a")]
)
def test_cancel(said, flags, line):
    shop = Shop()
    task = run(begin(lambda run: [shop.buy("a"), run.sleep(60)]))
    said("task", "cancel", task.pk, *flags)
    assert line in said("task", "show", run(task).pk)


def test_rerun_prints_the_new_id(said):
    failed = run(start(Desk(raising(Permanent()), category="internal").pay))
    assert said("task", "rerun", failed.pk) == f"{failed.rerun.pk}\n"
    with pytest.raises(CommandError, match="already"):
        said("task", "rerun", failed.pk)


@pytest.mark.parametrize(("id", "cause"), [("abc", "first eight"), ("0" * 8, "No task")])
def test_a_wrong_id_is_named(said, id, cause):
    with pytest.raises(CommandError, match=cause):
        said("task", "cancel", id)


def test_schedules(said):
    workflow(name="brief", schedule="0 7 * * *", timezone="Asia/Kathmandu")(lambda run: None)
    assert "07:00:00+05:45" in said("schedule", "list")
    assert "Paused by server" in said("schedule", "pause", "brief")
    assert "next at" in said("schedule", "resume", "brief")


def test_doctor_warns_of_a_once_tool_that_a_rollback_would_leave(said):
    Shop()
    tool(name="launch", irreversible=True)(lambda: None)
    tool(name="charge")(lambda: None)
    beating()
    warnings = [line for line in said("doctor").splitlines() if "rollback" in line]
    assert ["cannot undo charge" in line for line in warnings] == [True]
