"""The functions behind pages, routes and commands check the caller themselves."""

import pytest
from django.core.exceptions import PermissionDenied

from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER, Caller, Permission
from agentops.tasks import selectors
from audit.actors import SERVER
from tests.driving import Desk, run, start

# It has the server's name, which by itself gives no authority.
NOBODY = Caller(SERVER, user=None)
MANAGING = {
    "add a user": lambda caller, user: users.add(caller, "new", ["admin"]),
    "change a user": lambda caller, user: users.change(caller, user.username, roles=["admin"]),
    "create a token": tokens.create,
    "revoke a token": tokens.revoke,
}


def test_a_caller_without_a_user_may_do_nothing():
    assert [permission for permission in Permission if NOBODY.may(permission)] == []


def test_the_server_may_do_everything():
    assert all(THE_SERVER.may(permission) for permission in Permission)


def test_a_caller_without_a_user_sees_none_of_the_servers_work(db):
    run(start(Desk().pay))
    assert selectors.visible_approvals(THE_SERVER).exists()
    assert not selectors.visible_tasks(NOBODY).exists()
    assert not selectors.visible_approvals(NOBODY).exists()


@pytest.mark.parametrize("action", MANAGING)
def test_only_an_admin_manages_users_and_tokens(cast, action):
    for caller in (NOBODY, cast.operator):
        with pytest.raises(PermissionDenied):
            MANAGING[action](caller, cast.agent.user)
    MANAGING[action](cast.maker, cast.agent.user)
