import re

import pytest
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.test import Client

from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER, Caller
from agentops.accounts.models import Token, User
from audit.actors import Actor
from audit.models import Event
from tests.api_client import Api
from tests.driving import in_thread, set_policy, until_blocked

PASSWORD = "a long enough password"


def sent(admin, user, form):
    path = f"/people/{user.user.pk}/"
    return admin.post(path, form | {"shown": admin.get(path).context["shown"]})


def test_an_admin_adds_a_user_who_can_then_sign_in(web):
    set_policy("rules: [{name: big, match: {}, then: review, stages: [{group: legal}]}]")
    form = {
        "name": "Clerk",
        "roles": ["reviewer"],
        "groups": "Finance, north desk,",
        "password": "x",
    }
    refused = web.maker.post("/people/", form)
    assert "too short" in refused.text
    assert 'value="Finance, north desk,"' in refused.text
    assert "at least one role" in web.maker.post("/people/", {"name": "clerk"}).text
    web.maker.post("/people/", form | {"password": PASSWORD})
    assert "already a user" in web.maker.post("/people/", form | {"password": PASSWORD}).text
    assert Client().post("/sign-in/", {"username": "clerk", "password": PASSWORD}).url == "/"
    groups = web.maker.get("/people/").context["groups"]
    assert [(each["name"], len(each["members"]), each["rules"]) for each in groups] == [
        ("finance", 1, []),
        ("legal", 0, ["big"]),
        ("north desk", 1, []),
    ]
    assert Event.objects.filter(action="user.added", actor="maker").count() == 1


@pytest.mark.parametrize("form", [{"action": "save", "roles": "agent"}, {"action": "deactivate"}])
def test_losing_access_takes_effect_at_once_but_not_by_ones_own_hand(web, cast, form):
    sent(web.maker, cast.reviewer, form)
    assert web.reviewer.get("/approvals/").status_code in (302, 403)
    assert web.reviewer.get("/approvals/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"
    assert "Another admin" in sent(web.maker, cast.maker, form).text
    assert "admin" in users.find("maker").roles


def test_a_token_is_shown_once_stored_as_a_hash_and_revoked_alone(web, cast):
    path, form = (
        f"/people/{cast.agent.user.pk}/",
        {"action": "token", "name": "billing", "days": 30},
    )
    first, second = (
        re.search(r"aops_[\w-]+", sent(web.maker, cast.agent, form).text)[0] for _ in "12"
    )
    assert first not in web.maker.get(path).text + str(
        [*Token.objects.values(), *Event.objects.values()]
    )
    assert "1 to 3,650 days" in sent(web.maker, cast.agent, form | {"days": 0}).text
    web.maker.post(path, {"revoke": Token.objects.earliest("pk").pk})
    assert [Api(token).get("/tasks").status_code for token in (first, second)] == [401, 200]


def test_an_old_page_neither_gives_a_role_back_nor_makes_a_second_token(web, cast):
    path = f"/people/{cast.reviewer.user.pk}/"
    shown = {"shown": web.maker.get(path).context["shown"]}
    for _ in range(2):
        web.maker.post(path, shown | {"action": "token", "days": 1})
    assert Token.objects.count() == 1
    shown = {"shown": web.maker.get(path).context["shown"]}
    users.change(THE_SERVER, "reviewer", roles=["auditor"])
    assert (
        "have changed" in web.maker.post(path, shown | {"action": "save", "roles": "reviewer"}).text
    )
    assert users.find("reviewer").roles == ["auditor"]


@pytest.mark.parametrize(
    ("change", "api"), [({"reset_sign_in": True}, 200), ({"active": False}, 401)]
)
def test_sessions_that_were_ended_do_not_come_back(web, cast, change, api):
    token = tokens.create(THE_SERVER, cast.reviewer.user)
    users.change(THE_SERVER, "reviewer", **change)
    users.change(THE_SERVER, "reviewer", active=True)
    assert (web.reviewer.get("/").status_code, Api(token).get("/tasks").status_code) == (302, api)


def test_two_admins_who_deactivate_each_other_at_once_leave_one(db):
    ana, bo = (
        Caller(Actor(name, "console"), users.add(THE_SERVER, name, ["admin"]))
        for name in ("ana", "bo")
    )
    with transaction.atomic():
        users.change(ana, "bo", active=False)
        second = in_thread(users.change, bo, "ana", active=False)
        until_blocked()
    with pytest.raises(PermissionDenied, match="no longer an admin"):
        second.result(60)
    assert list(users.active_admins()) == [ana.user]


def test_a_new_password_lets_someone_in_who_was_locked_out(web, cast):
    def sign_in(password):
        return Client().post("/sign-in/", {"username": "reviewer", "password": password})

    for _ in range(5):
        sign_in("a wrong guess")
    assert "Too many sign-ins" in sign_in("a wrong guess").text
    sent(web.maker, cast.reviewer, {"action": "save", "roles": "reviewer", "password": PASSWORD})
    assert sign_in(PASSWORD).url == "/"


@pytest.mark.parametrize(
    ("password", "cause"),
    [
        ("12345678", "too common"),
        ("73920184650", "entirely numeric"),
        ("second_reviewer", "too similar"),
    ],
)
def test_the_console_refuses_a_weak_password(web, cast, password, cause):
    form = {"action": "save", "roles": "reviewer", "password": password}
    assert cause in sent(web.maker, cast.second_reviewer, form).text
    # A script that worked with the command goes on working.
    users.change(THE_SERVER, "second_reviewer", password=password)
    web.second_reviewer.force_login(users.find("second_reviewer"))
    own = {"oldpassword": password, "password1": password, "password2": password}
    assert cause in web.second_reviewer.post("/account/password/", own).text


def test_someone_who_is_not_active_gets_no_token(web, cast):
    users.change(THE_SERVER, "agent", active=False)
    assert "is not active" in sent(web.maker, cast.agent, {"action": "token", "days": 1}).text
    assert not Token.objects.exists()


def test_a_token_that_was_stored_for_someone_not_active_does_not_wake_with_them(cast):
    token = tokens.create(THE_SERVER, cast.agent.user)
    User.objects.filter(username="agent").update(is_active=False)
    users.change(THE_SERVER, "agent", active=True)
    assert tokens.find(token) is None
