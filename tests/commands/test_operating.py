import pytest
from django.core.management import CommandError, call_command

from agentops.guards import kill_switch
from agentops.tasks.models import Task
from tests.driving import Desk

pytestmark = pytest.mark.usefixtures("db")


def test_halt_and_release_are_audited_as_the_server(capsys):
    call_command("halt", "--reason", "drill\x1b[2J\nforged")
    assert kill_switch.current().by == "server"
    call_command("release", "--reason", "over")
    assert kill_switch.current() is None
    capsys.readouterr()
    call_command("audit", "search", "drill", "--actor", "server")
    (line,) = capsys.readouterr().out.splitlines()
    assert "kill_switch.tripped server" in line
    assert "\x1b" not in line


def test_submit_prints_the_id(capsys):
    Desk()
    call_command("submit", "pay", "--input", '\ufeff{"to": "north"}')
    task = Task.objects.get()
    assert (capsys.readouterr().out, task.input["to"]) == (f"{task.pk}\n", "north")


@pytest.mark.parametrize(
    ("input", "cause"),
    [("{to: 1}", "not valid JSON"), ("[]", "JSON object"), ('{"to": 1}', "'to'")],
)
def test_bad_input_names_its_cause(input, cause):
    Desk()
    with pytest.raises(CommandError, match=cause):
        call_command("submit", "pay", "--input", input)
