"""Secrets stay out of the trail. test_hiding.py shows that masking hides nothing else."""

import json

import pytest
from pydantic import BaseModel, Field

from agentops import Permanent, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.guards import kill_switch
from agentops.tasks import actions, audit_events, sent_events
from audit.models import Event
from audit.redact import masked, masked_arguments
from tests.audit.conftest import bodies, whole_trail
from tests.driving import begin, decide, pending, run, run_all, start, start_calling
from tests.office import call

SECRET, PAYEE = "s3cr3t", "ACCT-99812"


@pytest.mark.parametrize(
    "secret",
    [
        {"headers": [{"Authorization": "s3cr3t"}]},
        {"db_password": "s3cr3t", "echo": "it was s3cr3t"},
        {"apiKey": {"live": "s3cr3t"}},
        "postgres://app:s3cr3t@db/main",
        "GET /v1?page=2&access_token=s3cr3t failed",
        "sent Bearer s3cr3t0123456789",
        "{'password': 'my s3cr3t'}",
        "Login(password='s3cr3t')",
        "X-Api-Key: s3cr3t",
        "Authorization: Token s3cr3t",
        "sk-" + "s3cr3t" * 4,
    ],
    ids=str,
)
def test_secrets_that_no_tool_has_declared_are_masked_too(cast, secret):
    def refuse(given):
        raise Permanent(f"cannot use {given}")

    run(start_calling(tool(name="refuse", effect="read")(refuse), given=secret))
    if isinstance(secret, str):
        kill_switch.trip(cast.operator, secret)
    assert "s3cr3t" not in whole_trail()


def test_ordinary_text_is_not_taken_for_a_secret():
    body = {
        "input": {
            "page_token": "abcd",
            "tokens": 12345,
            "text": "Basic economy at https://a.example:80/x?y=1",
        }
    }
    assert masked(body) == body


@pytest.mark.parametrize("declined", [False, True])
def test_a_redacted_value_reaches_the_reviewer_and_the_tool_but_never_the_trail(cast, declined):
    card, charged = "4000123412341234", []

    @tool(redact=["card"], summary="Charge {payment}")
    def charge(payment: dict) -> str:
        charged.append(payment["card"])
        if declined:
            raise Permanent(f"{card} is blocked")
        return f"charged {card}"

    @workflow
    def checkout(run, card: str):
        with run.because(f"{card} is on file"):
            return charge({"card": card, "shop": "north"})

    task = run(start(checkout, card=card))
    assert pending(task).subject["args"]["payment"]["card"] == card
    decide(cast.reviewer, task, comment=f"I checked {card}")
    assert (run(task).is_final, charged) == (True, [card])
    stored = whole_trail()
    assert card not in stored
    assert "north" in stored


@pytest.mark.parametrize("name", ["card_number", "cardNumber"])
def test_a_secret_is_masked_under_its_aliases_in_quotes_and_in_later_events(db, name):
    class Card(BaseModel):
        card_number: str = Field(alias="cardNumber")

    @tool(effect="read", redact=[name])
    def fetch() -> Card:
        return Card(cardNumber="fetched\\é")

    @tool(effect="read")
    def refuse(note: str):
        raise Permanent(f"bad {note!r} {json.dumps(note)}")

    @workflow
    def flow(run, raw: dict):
        number = fetch().card_number
        with run.because(f"checked {raw['cardNumber']}"), run.optional("check"):
            refuse(number)
        return number

    assert run(start(flow, raw={"cardNumber": "given"})).state == "completed"
    stored = whole_trail()
    assert "fetched" not in stored
    assert "given" not in stored


def test_secrets_stay_masked_from_parent_to_child_and_back(db):
    fetch = tool(name="fetch", effect="read", redact=["card"])(lambda: {"card": "parents-card"})

    @tool(effect="read")
    def charge(card: str, cvv: str):
        raise Permanent(f"{card} with {cvv} is refused")

    child = workflow(name="child")(lambda run, note: charge("childs-card", "737"))
    task = run_all(begin(lambda run: run.join([run.spawn(child, {"note": fetch()["card"]})])))
    assert "childs-card with 737" in task.error
    assert not Event.objects.filter(search__regex="s-card|with 737")


def test_a_secret_stays_masked_under_its_name_and_in_the_effects_result(db):
    @tool(category="internal", redact=["summary"])
    def pay(to: str, summary: str, api_key: str) -> str:
        return f"paid with {summary} and {api_key}"

    run(start_calling(pay, to=PAYEE, summary=f"a-{SECRET}", api_key=f"b-{SECRET}"))
    assert bodies("attempt.succeeded")[0]["output"] == "paid with [redacted] and [redacted]"
    assert SECRET not in whole_trail()


def test_a_compensation_shows_its_payee_but_no_secret_in_the_result_that_it_undoes(db):
    @tool(category="internal", redact=["pin"])
    def pay(to: str, pin: str) -> str:
        return f"paid with {pin}"

    @pay.compensate
    def recall(receipt: str, to: str) -> None: ...

    @tool(effect="read")
    def refuse(token: str) -> None:
        raise Permanent

    run(begin(lambda run: [pay(PAYEE, SECRET), refuse(PAYEE)]))
    [recalled] = bodies("attempt.succeeded", "pay.undo")
    assert recalled["input"] == {"receipt": "paid with [redacted]", "to": PAYEE}
    assert SECRET not in whole_trail()


KEY_LINES = "\n" + "MIIEvQIBADANBgkq" * 4 + "\nAb+/9w==\n"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgres://app:s3cr3t@db/main", "postgres://app:[redacted]@db/main"),
        ("curl -H 'X-Api-Key: s3cr3t' a", "curl -H 'X-Api-Key: [redacted]' a"),
        ("/v1?access_token=s3cr3t&to=7", "/v1?access_token=[redacted]&to=7"),
        (
            f"-----BEGIN PRIVATE KEY-----{KEY_LINES}-----END PRIVATE KEY-----",
            "-----BEGIN PRIVATE KEY-----[redacted]-----END PRIVATE KEY-----",
        ),
        ('echo "token="; rm -r /srv; echo ""', 'echo "token="; rm -r /srv; echo ""'),
        ("password=x|shutdown", "password=[redacted]|shutdown"),
        ("https://a:b@c.example?@d.example", "https://a:[redacted]@c.example?@d.example"),
        ("# -----BEGIN PRIVATE KEY-----\nrm /srv/a", "# -----BEGIN PRIVATE KEY-----\nrm /srv/a"),
        ("We charged 4000123412349876.", "We charged [redacted]9876."),
        ("4000123412349876", "4000123412349876"),
    ],
)
def test_in_an_effects_argument_a_mask_covers_a_credential_and_nothing_after_it(text, shown):
    assert masked_arguments(text, (), {"4000123412349876"}) == shown


class Customer(BaseModel):
    name: str
    note: str = Field("", exclude=True)
    _session: str = ""


def looking_up():
    @tool(effect="read")
    def look_up() -> Customer:
        customer = Customer(name="Ana", note=SECRET)
        customer._session = SECRET
        return customer

    return look_up


def test_a_results_excluded_fields_and_private_attributes_stay_out_of_the_trail(db):
    run(start_calling(looking_up()))
    assert bodies("attempt.succeeded", "look_up")[0]["output"]["name"] == "Ana"
    assert SECRET not in whole_trail()


def test_a_model_is_not_told_a_results_excluded_fields_or_private_attributes(office):
    run(office.start(call("look_up"), "Found.", tools=[looking_up()]))
    assert office.heard[-1].news == ['{"name": "Ana"}']


@pytest.mark.parametrize(
    "name",
    [
        "password",
        "DB_PASSWD",
        "x-api-key",
        "Set-Cookie",
        "cvc",
        "token\n",
        "\u017fecret",
        "密码 (pin)",
    ],
)
def test_an_event_from_outside_is_masked_by_a_secret_of_any_step(db, name):
    plain = tool(name="plain", effect="read")(lambda number: {"tokens": number})
    sign_in = tool(name="sign_in", effect="read", redact=["密码 (pin)"])(
        lambda: {"account": [{name: "hunter-22"}]}
    )
    task = run(begin(lambda run: [plain(1), sign_in(), plain(2), run.wait_for("letter")]))
    actions.pause(THE_SERVER, task.pk, "It knows hunter-22.")
    assert Event.objects.get(action="task.paused").body["reason"] == "It knows [redacted]."


def test_an_event_from_outside_reads_no_step_that_has_no_secret(db, monkeypatch):
    plain = tool(name="plain", effect="read")(lambda number: {"tokens": number})
    task = run(begin(lambda run: [plain(1), plain(2), run.wait_for("letter")]))
    read = []
    monkeypatch.setattr(audit_events, "load_steps", lambda steps: read.extend(steps) or [])
    sent_events.send(THE_SERVER, task.pk, "letter", "Dear task")
    assert read == []
