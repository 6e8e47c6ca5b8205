from django.test import Client

from agentops.accounts import first_admin, users
from agentops.accounts.callers import THE_SERVER
from agentops.accounts.models import User

PASSWORD = "a long enough password"


def test_the_setup_link_works_once(db, client):
    link = f"/setup/{first_admin.new_code()}/"
    form = {"username": "first", "password": PASSWORD, "again": PASSWORD}
    assert "differ" in client.post(link, form | {"again": "other"}).text
    assert "too short" in client.post(link, form | {"password": "x", "again": "x"}).text
    assert client.post(link, form, follow=True).resolver_match.url_name == "overview"
    assert "admin" in User.objects.get().roles

    users.change(THE_SERVER, "first", roles=["auditor"])
    assert Client().post(link, form | {"username": "second"}).status_code == 403


def test_a_guessed_or_old_setup_link_is_refused(db, client, monkeypatch):
    assert client.get("/setup/guess/").status_code == 403
    monkeypatch.setattr(first_admin, "VALID_SECONDS", -1)
    assert client.get(f"/setup/{first_admin.new_code()}/").status_code == 403
