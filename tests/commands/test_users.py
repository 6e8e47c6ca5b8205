import io

import pytest
from django.core.management import CommandError, call_command

from agentops.accounts import first_admin, tokens
from agentops.accounts.models import Token, User
from audit.models import Event

pytestmark = pytest.mark.usefixtures("db")


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_adding_a_user_with_a_piped_password(monkeypatch, ending):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"open sesame {ending}"))
    roles = ["--role", "reviewer", "Operator", "--role", "auditor"]
    call_command("user", "add", "Desk", *roles, "--group", "finance", "--password-stdin")
    user = User.objects.get(username="desk")
    assert (user.roles, user.groups) == (["auditor", "operator", "reviewer"], ["finance"])
    assert user.check_password("open sesame ")
    assert Event.objects.get().actor == "server"


@pytest.mark.parametrize(
    ("name", "role", "cause"),
    [
        ("new", "reviwer", "Did you mean 'reviewer'"),
        ("AGENT", "agent", "already a user"),
        ("System", "agent", "keeps the name"),
        ("two words", "agent", "A name is"),
    ],
)
def test_a_bad_user_is_refused(cast, name, role, cause):
    with pytest.raises(CommandError, match=cause):
        call_command("user", "add", name, "--role", role)


def test_a_token_is_printed_alone_and_never_stored(cast, capsys):
    call_command("token", "create", "agent")
    (secret,) = capsys.readouterr().out.splitlines()
    assert tokens.find(secret).user == cast.agent.user
    assert secret not in str([*Token.objects.values(), *Event.objects.values()])


@pytest.mark.parametrize("change", [["--role", "reviewer"], ["--no-active"]])
def test_removing_the_last_admin_warns_and_a_new_link_makes_one(client, capsys, change):
    used = first_admin.new_code()
    first_admin.create(used, "ana", "a long enough password")
    call_command("user", "set", "ana", *change)
    assert "No active user is an admin" in capsys.readouterr().err
    assert client.get(f"/setup/{used}/").status_code == 403

    call_command("welcome")
    link = capsys.readouterr().out.split()[-1]
    client.post(
        link, {"username": "bo", "password": "another long one", "again": "another long one"}
    )
    assert not first_admin.is_needed()
    assert Event.objects.get(action="user.signed_in").actor == "bo"
