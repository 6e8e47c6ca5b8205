import pytest
from django.test import Client

from agentops.accounts import first_admin, users
from agentops.accounts.models import User
from audit.actors import SERVER
from audit.models import Event
from tests.driving import Desk, pending, run, start

PASSWORD = "a long enough password"


@pytest.fixture
def pages(cast):
    task = run(start(Desk().pay))
    lists = ["/", "/approvals/", "/tasks/", "/catalogue/", "/controls/", "/audit/", "/tasks/new/"]
    lists += ["/controls/policy/", "/controls/policy/edit/", "/controls/notifications/"]
    return [*lists, f"/tasks/{task.pk}/", f"/approvals/{pending(task).pk}/"]


def test_every_page_needs_a_sign_in(client, pages):
    assert [client.get(page).url for page in pages] == [f"/sign-in/?next={page}" for page in pages]


@pytest.mark.parametrize(
    ("who", "closed"),
    [
        ("maker", []),
        ("operator", []),
        ("auditor", ["/tasks/new/", "/controls/policy/edit/"]),
        ("reviewer", ["/audit/", "/tasks/new/", "/controls/policy/edit/"]),
    ],
)
def test_roles_open_pages(web, pages, who, closed):
    answers = {page: getattr(web, who).get(page).status_code for page in pages}
    assert answers == {page: 403 if page in closed else 200 for page in pages}


def test_an_agent_is_no_staff(web, pages):
    assert {web.agent.get(page).status_code for page in pages} == {403}


def test_a_form_from_another_site_is_refused(cast):
    client = Client(enforce_csrf_checks=True)
    client.force_login(cast.operator.user)
    assert client.post("/controls/trip/", {"reason": "forged"}).status_code == 403


def test_signing_in_ignores_case_and_is_audited(db, client):
    users.add(SERVER, "Reviewer", ["reviewer"], password=PASSWORD)
    assert client.post("/sign-in/", {"username": PASSWORD, "password": "x"}).status_code == 200
    assert client.post("/sign-in/", {"username": "reviewer", "password": "x"}).status_code == 200
    assert client.post("/sign-in/", {"username": " REVIEWER", "password": PASSWORD}).url == "/"
    actions = [event.action for event in Event.objects.order_by("id")]
    assert actions == ["user.added", *["user.sign_in_refused"] * 2, "user.signed_in"]
    assert not Event.objects.filter(search__contains=PASSWORD)


def test_the_setup_link_works_once(db, client):
    link = f"/setup/{first_admin.new_code()}/"
    form = {"username": "first", "password": PASSWORD, "again": PASSWORD}
    assert "differ" in client.post(link, form | {"again": "other"}).text
    assert "too short" in client.post(link, form | {"password": "x", "again": "x"}).text
    assert client.post(link, form, follow=True).resolver_match.url_name == "overview"
    assert "admin" in User.objects.get().roles

    users.change(SERVER, "first", roles=["auditor"])
    assert Client().post(link, form | {"username": "second"}).status_code == 403


def test_a_guessed_or_old_setup_link_is_refused(db, client, monkeypatch):
    assert client.get("/setup/guess/").status_code == 403
    monkeypatch.setattr(first_admin, "VALID_SECONDS", -1)
    assert client.get(f"/setup/{first_admin.new_code()}/").status_code == 403


@pytest.mark.parametrize("zone", ["Asia/Kathmandu", "../../etc/passwd", "Asia", ""])
def test_times_are_in_the_viewers_zone_or_else_in_utc(web, zone):
    web.auditor.cookies["agentops_zone"] = zone
    expected = zone if zone == "Asia/Kathmandu" else "UTC"
    assert f"Times are in {expected}." in web.auditor.get("/audit/").text
