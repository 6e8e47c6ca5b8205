import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
from allauth.mfa.totp.internal.auth import format_hotp_value, hotp_value
from django.test import Client

from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER
from agentops.accounts.models import User
from audit.models import Event
from tests.driving import set_policy
from tests.ports import free_port

PASSWORD = "a long enough password"


@pytest.fixture
def user(db):
    return users.add(THE_SERVER, "Reviewer", ["reviewer"], password=PASSWORD)


def sign_in(client, name="reviewer", password=PASSWORD):
    return client.post("/sign-in/", {"username": name, "password": password})


def is_in(client):
    return client.get("/").status_code == 200


def code(secret, ahead=0):
    return {"code": format_hotp_value(hotp_value(secret, int(time.time()) // 30 + ahead))}


def set_up_totp(client):
    client.post(client.get("/account/2fa/totp/activate/").url, {"password": PASSWORD})
    secret = client.get("/account/2fa/totp/activate/").context["form"].secret
    assert client.post("/account/2fa/totp/activate/", code(secret)).status_code == 302
    return secret


def deeds():
    return [
        (e.action, e.body.get("by")) for e in Event.objects.exclude(actor="server").order_by("pk")
    ]


def test_signing_in_ignores_case_and_is_audited(user, client):
    assert "do not match" in sign_in(client, PASSWORD, "x").text
    assert "do not match" in sign_in(client, password="x").text
    assert sign_in(client, " REVIEWER").url == "/"
    client.post("/sign-out/")
    refused = ("user.sign_in_refused", "password")
    assert deeds() == [refused, refused, ("user.signed_in", "password"), ("user.signed_out", None)]
    assert not Event.objects.filter(search__contains=PASSWORD)


def test_five_failures_shut_a_name_however_it_is_spelt(user):
    for number, name in enumerate(["reviewer", "REVIEWER", "ｒeviewer", "Reviewer ", "reviewer"]):  # noqa: RUF001
        sign_in(Client(REMOTE_ADDR=f"127.0.0.{number + 2}"), name, "guess")
    assert "Too many" in sign_in(client := Client()).text
    assert not is_in(client)


def test_twenty_failures_shut_an_address(user, client):
    for number in range(20):
        sign_in(client, f"user-{number}")
    assert "Too many" in sign_in(client).text
    assert sign_in(Client(REMOTE_ADDR="127.0.0.2")).url == "/"


def test_totp_is_needed_once_it_is_set_up_and_a_code_works_once(user, client):
    sign_in(client)
    secret, later = set_up_totp(client), Client()
    step = sign_in(later).url
    assert not is_in(later)
    later.post(step, {"code": "000000x"})
    assert not is_in(later)
    later.post(step, used := code(secret, ahead=1))
    assert is_in(later)
    thief = Client()
    thief.post(sign_in(thief).url, used)
    assert not is_in(thief)
    assert {("user.second_factor_added", None), ("user.sign_in_refused", "code")} <= set(deeds())
    assert deeds().count(("user.second_factor_added", None)) == 1
    users.change(THE_SERVER, "reviewer", reset_sign_in=True)
    assert sign_in(Client()).url == "/"


def test_totp_can_be_required(user, client, settings):
    settings.AGENTOPS_REQUIRE_TOTP = True
    sign_in(client)
    assert client.get("/approvals/").url == "/account/2fa/totp/activate/"
    set_up_totp(client)
    assert is_in(client)


def test_a_user_changes_their_own_password(user, client):
    sign_in(client)
    sign_in(elsewhere := Client())
    new = {
        "oldpassword": PASSWORD,
        "password1": "another long one",
        "password2": "another long one",
    }
    client.post("/account/password/", new)
    assert is_in(client)
    assert not is_in(elsewhere)
    assert sign_in(Client(), password="another long one").url == "/"


@pytest.fixture
def through_provider(db, settings, monkeypatch):
    """Signs a new client in through an OpenID provider on loopback, which makes these claims.

    `userinfo`, if given, is all that its userinfo endpoint says besides the id.
    """
    said, told = {}, {}

    class Provider(BaseHTTPRequestHandler):
        def do_GET(self):
            endpoints = {
                f"{name}_endpoint": f"{url}/{name}"
                for name in ("authorization", "token", "userinfo")
            }
            self.send(
                told if self.path == "/userinfo" else endpoints | {"issuer": url, "jwks_uri": url}
            )

        def do_POST(self):
            sent = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            assert sent["code"] == ["c"]
            assert sent["client_secret"] == ["s"]
            assert "code_verifier" in sent
            token = {"iss": url, "aud": "console", "exp": time.time() + 60} | said
            self.send({"access_token": "a", "id_token": jwt.encode(token, "k" * 32)})

        def send(self, body):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_): ...

    def signing_in(client=None, userinfo=None, **claims):
        said.clear()
        said.update({"sub": "id-1", "email": "Desk@example.com", "email_verified": True} | claims)
        for absent in [claim for claim, value in said.items() if value is None]:
            del said[absent]
        told.clear()
        told.update(said if userinfo is None else {"sub": said["sub"]} | userinfo)
        client = client or Client()
        there = client.get("/sign-in/sso/?process=connect").url
        assert there.startswith(f"{url}/authorization")
        state = parse_qs(urlsplit(there).query)["state"][0]
        client.get("/sign-in/sso/callback/", {"code": "c", "state": state})
        return is_in(client)

    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        app = {"provider_id": "sso", "name": "Staff", "client_id": "console", "secret": "s"}
        own = {"APPS": [app | {"settings": {"server_url": url}}]}
        settings.SOCIALACCOUNT_PROVIDERS = {
            "openid_connect": settings.SOCIALACCOUNT_PROVIDERS["openid_connect"] | own
        }
        yield signing_in
        server.shutdown()


def test_the_provider_signs_in_a_user_that_an_admin_has_added(through_provider, client):
    assert "Continue with Staff" in client.get("/sign-in/").text
    assert (through_provider(), User.objects.count()) == (False, 0)
    users.add(THE_SERVER, "desk@example.com", ["reviewer"])
    assert not through_provider(email_verified=False)
    assert not through_provider(aud="another client")
    assert through_provider()
    assert deeds()[-2:] == [("user.linked", None), ("user.signed_in", "provider")]
    assert through_provider(email="renamed@example.com")
    assert not through_provider(sub="whoever got the address next")
    users.change(THE_SERVER, "desk@example.com", active=False)
    assert not through_provider()


def test_nobody_ties_a_further_identity_to_themselves(through_provider, user, client):
    sign_in(client)
    through_provider(client)
    assert not through_provider()


def test_the_provider_does_not_get_round_totp(through_provider, client):
    users.add(THE_SERVER, "desk@example.com", ["reviewer"], password=PASSWORD)
    sign_in(client, "desk@example.com")
    set_up_totp(client)
    assert not through_provider()


def test_a_provider_that_is_down_is_named(through_provider, settings, client):
    (app,) = settings.SOCIALACCOUNT_PROVIDERS["openid_connect"]["APPS"]
    app["settings"]["server_url"] = f"http://127.0.0.1:{free_port()}"
    assert "provider does not answer" in client.get("/sign-in/sso/").text


@pytest.fixture
def through_entra(through_provider):
    """The same, with the claims of Microsoft Entra, whose userinfo vouches for nothing."""
    users.add(THE_SERVER, "desk@example.com", ["reviewer"])
    id_token = {
        "ver": "2.0",
        "tid": "0b0e6d0c-5d0a-4c57-9a53-1f6f3a1f0001",
        "oid": "7c1f7a52-3c55-4a0b-8f0e-6d1c2b3a0002",
        "preferred_username": "Desk@example.com",
        "email_verified": None,
    }
    userinfo = {"name": "Desk", "email": "Desk@example.com"}
    return lambda **claims: through_provider(**{"userinfo": userinfo} | id_token | claims)


@pytest.mark.parametrize("yes", [True, "true", "1"])
def test_entra_signs_in_an_address_whose_domain_is_verified(through_entra, yes):
    assert through_entra(xms_edov=yes)


@pytest.mark.parametrize("no", [None, False, "false", "0"])
def test_entra_does_not_sign_in_an_address_that_anyone_could_have_typed(through_entra, no):
    assert not through_entra(xms_edov=no)


def test_the_id_token_vouches_only_for_its_own_address(through_entra):
    assert not through_entra(xms_edov=True, email="someone@elsewhere.example")


def test_an_address_that_userinfo_calls_unverified_is_refused(through_entra):
    userinfo = {"email": "desk@example.com", "email_verified": False}
    assert not through_entra(xms_edov=True, userinfo=userinfo)


def test_an_id_token_about_someone_else_is_not_used(through_entra):
    assert not through_entra(xms_edov=True, userinfo={"sub": "id-2"})


def test_a_token_of_another_tenant_is_refused_and_the_log_says_why(through_entra, caplog):
    assert not through_entra(xms_edov=True, iss="https://login.example/another-tenant/v2.0")
    assert "Invalid issuer" in caplog.text


def test_the_chosen_claim_is_found_in_the_id_token(through_entra, settings):
    settings.AGENTOPS_OIDC_CLAIM = "preferred_username"
    assert through_entra(email=None, userinfo={"name": "Desk"})


def test_a_guests_user_name_from_another_directory_is_not_trusted(through_entra, settings):
    settings.AGENTOPS_OIDC_CLAIM = "preferred_username"
    assert not through_entra(idp="https://login.example/another-tenant/")


def test_an_address_that_only_the_id_token_verifies_signs_in(through_provider):
    users.add(THE_SERVER, "desk@example.com", ["reviewer"])
    assert through_provider(userinfo={})


MAPPING = """
values:
  AP Clerks: {groups: Finance, roles: reviewer}
  "1002": {groups: [treasury], roles: [operator]}
"""


@pytest.fixture
def mapping(db, settings, tmp_path):
    file = settings.AGENTOPS_OIDC_MAPPING = tmp_path / "mapping.yaml"
    file.write_text(MAPPING)
    users.add(THE_SERVER, "desk@example.com", ["auditor"], groups=["by-hand", "treasury"])
    return file


def access():
    user = User.objects.get()
    return user.groups, user.roles


def test_each_sign_in_applies_the_mapping_and_leaves_the_rest(through_provider, mapping):
    assert through_provider(groups=["AP Clerks", "unmapped"])
    assert access() == (["by-hand", "finance"], ["auditor", "reviewer"])
    assert through_provider(groups=1002)
    assert access() == (["by-hand", "treasury"], ["auditor", "operator"])
    for _ in range(2):
        assert through_provider()
    assert access() == (["by-hand"], ["auditor"])
    assert Event.objects.filter(action="user.changed", actor="the sign-in provider").count() == 3


@pytest.mark.parametrize(
    ("claim", "claims"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["AP Clerks"]}}),
        ("https://example.com/groups", {"https://example.com/groups": ["AP Clerks"]}),
        ("roles", {"roles": ["AP Clerks"], "userinfo": {}}),
    ],
)
def test_the_claim_may_be_nested_a_url_or_in_the_id_token(through_provider, mapping, claim, claims):
    mapping.write_text(f"claim: {claim}{MAPPING}")
    assert through_provider(**claims)
    assert "finance" in access()[0]


def test_gaining_a_team_ends_the_credentials_that_an_admin_gave(through_provider, mapping, client):
    set_policy("teams: {payables: {groups: finance}}")
    token = tokens.create(
        THE_SERVER, users.change(THE_SERVER, "desk@example.com", password=PASSWORD)
    )
    sign_in(client, "desk@example.com")
    assert through_provider(groups=["1002"], _claim_names=None)
    assert tokens.find(token)
    assert through_provider(groups=["AP Clerks"])
    assert not tokens.find(token)
    assert not is_in(client)
    assert "do not match" in sign_in(client, "desk@example.com").text


def test_a_claim_that_was_too_long_to_send_refuses_the_sign_in(through_provider, mapping, caplog):
    assert not through_provider(_claim_names={"groups": "src1"})
    assert "too many values" in caplog.text
    assert access() == (["by-hand", "treasury"], ["auditor"])


@pytest.mark.parametrize(
    ("text", "error"),
    [("", "values: it is missing"), (MAPPING.replace("reviewer", "reviwer"), "Line 3: roles")],
)
def test_a_mapping_with_a_mistake_refuses_the_sign_in(
    through_provider, mapping, caplog, text, error
):
    mapping.write_text(text)
    assert not through_provider(groups=["AP Clerks"])
    assert error in caplog.text
