"""A planted secret hides nothing of a payment, and a secret that a tool produced stays masked."""

import pytest

from agentops import Money, Permanent, tool, workflow
from agentops.accounts import tokens
from agentops.accounts.callers import THE_SERVER
from agentops.tasks.rerun import rerun
from agentops.tasks.sent_events import send
from agentops.tasks.submit import submit
from audit.models import Event
from tests.api_client import Api
from tests.audit.conftest import bodies, whole_trail
from tests.driving import (
    Desk,
    begin,
    decide,
    raising,
    run,
    run_all,
    run_through_timers,
    set_policy,
    start_calling,
)
from tests.office import call

pytestmark = pytest.mark.usefixtures("db")

SECRET, PAYEE = "s3cr3t", "ACCT-99812"


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_the_request_and_the_decision_name_the_payee(cast, decision):
    desk = Desk()
    task = run(submit(THE_SERVER, desk.pay.name, {}, metadata={"token": "acme"}))
    decide(cast.reviewer, task, decision, comment="I looked")
    run(task)
    events = Event.objects.filter(tool="transfer")
    assert {event.body["input"]["to"] for event in events} == {"acme"}
    assert events.get(action="approval.requested").body["summary"] == "Pay 90 USD to acme"


def paying(**options):
    def pay(to: str, total: int = 9000, memo: dict | None = None) -> str:
        return "receipt"

    return tool(**{"category": "internal", "redact": ["card"]} | options)(pay)


@pytest.mark.parametrize(
    ("name", "planted"), [("token", PAYEE), ("card", "9981"), ("card", "total"), ("token", "9000")]
)
@pytest.mark.parametrize("place", ["metadata", "input", "echo", "argument"])
def test_a_planted_secret_hides_no_argument_of_an_effect(place, planted, name):
    pay, bait = paying(), {name: planted}
    read = tool(name="read", effect="read")(lambda text: {name: text})

    @workflow
    def flow(run, order: dict):
        read(planted if place == "echo" else "")
        pay(PAYEE, 9000, bait if place == "argument" else None)

    order, metadata = (bait if place == each else {} for each in ("input", "metadata"))
    run(submit(THE_SERVER, "flow", {"order": order}, metadata=metadata))
    [started], [succeeded] = bodies("attempt.started"), bodies("attempt.succeeded")
    assert started["input"] == succeeded["input"]
    assert started["input"]["to"] == PAYEE
    assert started["input"]["total"] == 9000


def amount_in_the_trail(redact, **arguments):
    @tool(category="internal", redact=redact, amount=lambda total, memo: Money(total, "USD"))
    def pay(total: int, memo: dict) -> None: ...

    run(start_calling(pay, **arguments))
    return Event.objects.get(action="attempt.succeeded").body["amount"]


@pytest.mark.parametrize("name", ["token", "card"])
def test_a_secret_that_only_equals_the_amount_does_not_hide_it(name):
    shown = amount_in_the_trail(["card"], total=9000, memo={name: "9000"})
    assert shown == {"amount": "9000", "currency": "USD"}


def test_an_amount_that_is_taken_from_a_redacted_argument_is_masked():
    assert amount_in_the_trail(["total"], total=9000, memo={}) == "[redacted]"


def test_a_secret_does_not_spoil_an_amount():
    options = {
        "category": "internal",
        "redact": ["pin"],
        "amount": lambda **a: Money(a["total"], "USD"),
    }
    run(start_calling(tool(name="pay", **options)(lambda total, pin: None), total=7500, pin="500"))
    assert Event.objects.get(action="attempt.succeeded").amount == 7500


def texts_sent():
    """The argument of `send_text`, in each event that has it."""
    return {event.body["input"]["words"] for event in Event.objects.filter(tool="send_text")}


def sending(**options):
    return tool(name="send_text", **{"category": "internal"} | options)(lambda words: None)


def fetching(secret=SECRET):
    return tool(name="fetch", effect="read", redact=["pin"])(lambda hint="": {"pin": secret})


@pytest.mark.parametrize(
    ("secret", "write", "shown"),
    [
        (SECRET, str, "[redacted]"),
        (SECRET, "Use {} today".format, "Use [redacted] today"),
        (4821, int, "[redacted]"),
        ("482", "Use {}, not 14820".format, "Use [redacted], not 14820"),
    ],
)
def test_a_tools_secret_is_masked_in_an_effects_argument(secret, write, shown):
    fetch, send_text = fetching(secret), sending()
    run(begin(lambda run: send_text(write(fetch()["pin"]))))
    assert texts_sent() == {shown}


@pytest.mark.parametrize("decision", ["approve", "reject", "edit"])
def test_a_tools_secret_stays_masked_through_a_review(cast, decision):
    login = tool(name="login", effect="read")(lambda: {"access_token": SECRET})
    send_text = sending(category="external_action", summary="Send {words}")
    task = run(begin(lambda run: send_text(f"Use {login()['access_token']}")))
    edit = {"args": {"words": f"Try {SECRET}"}} if decision == "edit" else {}
    decide(cast.reviewer, task, decision, comment="I looked", **edit)
    run(task)
    assert "Use [redacted]" in texts_sent()
    assert SECRET not in whole_trail()


def test_a_tools_secret_stays_masked_when_a_model_passes_it_on(office):
    replies = call("fetch"), call("send_text", words=f"Use {SECRET}"), "Sent."
    run(office.start(*replies, tools=[fetching(), sending()]))
    assert texts_sent() == {"Use [redacted]"}


def test_a_tools_secret_stays_masked_in_a_child():
    fetch, send_text = fetching(), sending()
    child = workflow(name="child")(lambda run, words: send_text(words))
    run_all(begin(lambda run: run.join([run.spawn(child, {"words": fetch()["pin"]})]) and None))
    assert texts_sent() == {"[redacted]"}


@pytest.mark.parametrize(("order", "shown"), [("", "[redacted]"), (PAYEE, PAYEE)])
def test_a_childs_secret_masks_in_its_parent_unless_the_parent_was_given_it(order, shown):
    fetch, send_text = fetching(PAYEE), sending()
    child = workflow(name="child")(lambda run: fetch()["pin"])

    @workflow
    def parent(run, order: str):
        started = run.spawn(child)
        run.join([started])
        send_text(started.result)

    run_all(submit(THE_SERVER, "parent", {"order": order}))
    assert texts_sent() == {shown}


def test_a_tools_secret_stays_masked_when_the_task_is_run_again(cast):
    fetch, send_text, fail_once = fetching(), sending(), raising(Permanent("not yet"))
    ready = tool(name="ready", effect="read")(lambda: fail_once())
    task = run(begin(lambda run: send_text([fetch()["pin"], ready()][0])))
    run(rerun(cast.operator, task.pk))
    assert texts_sent() == {"[redacted]"}


def test_a_child_that_echoes_a_value_does_not_hide_it():
    fetch, send_text = fetching(PAYEE), sending()
    child = workflow(name="child")(lambda run, hint: [fetch(), send_text(PAYEE)])

    def parent(run):
        run.join([run.spawn(child, {"hint": "acct 99812"})])
        send_text(PAYEE)

    run_all(begin(parent))
    assert Event.objects.filter(tool="send_text", action="attempt.succeeded").count() == 2
    assert texts_sent() == {PAYEE}


def test_a_sent_event_hides_no_argument_even_if_a_tool_repeats_it(cast):
    fetch, send_text = fetching(PAYEE), sending()
    task = run(begin(lambda run: [run.wait_for("order"), fetch(), send_text(PAYEE)]))
    send(cast.operator, task.pk, "order", {"token": PAYEE})
    run(task)
    assert texts_sent() == {PAYEE}


def test_an_answer_hides_no_argument(cast):
    send_text = sending()
    task = run(
        begin(lambda run: [run.ask("Which?", options=[{"token": "none"}]), send_text(PAYEE)])
    )
    decide(cast.reviewer, task, "answer", results=[{"token": PAYEE}])
    run(task)
    assert texts_sent() == {PAYEE}


def test_a_result_that_a_person_gives_for_a_tool_hides_no_argument(cast):
    @tool(category="internal")
    def log_in() -> dict:
        raise TimeoutError

    send_text = sending()
    task = run_through_timers(begin(lambda run: [log_in(), send_text(PAYEE)]))
    decide(cast.operator, task, "happened", comment="I looked", results=[{"token": PAYEE}])
    run(task)
    assert texts_sent() == {PAYEE}


def test_a_model_hides_no_argument_through_a_tool_that_echoes(office):
    replies = call("fetch", hint=PAYEE), call("send_text", words=PAYEE), "Sent."
    run(office.start(*replies, tools=[fetching(PAYEE), sending()]))
    assert texts_sent() == {PAYEE}


def test_an_outside_agents_report_hides_no_argument(cast):
    set_policy("tools: {send_text: {category: internal}}")
    agent = Api(tokens.create(THE_SERVER, cast.agent.user))
    for text in (f"Pay {PAYEE}", PAYEE):
        body = {"tool": "send_text", "args": {"words": text}, "claimant": "me", "conversation": "c"}
        proposed = agent.post("/calls", body).json()
        report = agent.post(f"/calls/{proposed['id']}/report", {"result": {"token": PAYEE}})
        assert report.status_code == 200
    assert texts_sent() == {f"Pay {PAYEE}", PAYEE}
