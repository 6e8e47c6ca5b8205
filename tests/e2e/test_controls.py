import json
from collections import Counter
from decimal import Decimal
from itertools import islice
from random import Random

import psycopg
import pytest
from playwright.sync_api import expect
from standardwebhooks import Webhook

from agentops.testing.database import clock_statement
from tests.e2e.conftest import ended, follow, live_page, visit
from tests.waiting import until

POLICY = """
rules:
  - {name: batch, match: {tool: wire, when: 'args.to.startsWith("batch")'}, then: allow}
  - name: new payee
    match: {tool: wire, first_seen: to, amount_over: 5000 USD}
    then: review
  - name: large payments
    match: {tool: wire, amount_over: 10000 USD}
    then: review
    stages: [{group: finance}, {group: treasury}]
    undo_window: 5m
limits:
  - {name: per payee, tool: wire, amount: 20000 USD, per: day, by: to, over: deny}
"""


@pytest.fixture(scope="module", autouse=True)
def _policy(site):
    site.command("policy", "apply", "-", stdin=POLICY)


def wire(site, to, amount):
    return site.agent.submit("wiring", to=to, amount={"amount": amount, "currency": "USD"})


def ledger(site, to):
    file = site.home.path / "ledger"
    lines = [line.split() for line in file.read_text().splitlines()] if file.exists() else []
    return [(Decimal(amount), pid) for payee, amount, pid in lines if payee == to]


def test_two_hundred_payments_on_two_workers_never_pass_a_limit_by_a_cent(site):
    dice, payees = Random(4), [f"batch-{n}" for n in range(10)]
    orders = [(to, f"{dice.randint(1, 4000_00) / 100:.2f}") for to in payees for _ in range(20)]
    # Held first, so that they all set off together.
    site.command("halt", "--reason", "gathering")
    tasks = [wire(site, *order) for order in orders]
    site.command("release", "--reason", "go")
    final = [ended(site.agent, task) for task in tasks]

    paid = [payment for to in payees for payment in ledger(site, to)]
    denied = [task["input"] for task in final if "Denied" in str(task["error"])]
    for to in payees:
        left = 20000 - sum(amount for amount, _ in ledger(site, to))
        assert 0 <= left < min(Decimal(d["amount"]["amount"]) for d in denied if d["to"] == to)
    assert Counter(task["state"] for task in final) == {
        "completed": len(paid),
        "failed": len(denied),
    }
    assert len({pid for _, pid in paid}) == 2


def test_a_breaker_is_tripped_and_reset_while_others_watch(site, browser, world):
    operator, controls, timeline = (live_page(site.staff, browser) for _ in range(3))
    for page in (operator, controls):
        visit(page, "/controls/")
    operator.get_by_role("button", name="Trip a breaker…").click()
    operator.get_by_role("combobox").select_option("tool store")
    operator.get_by_label("Why trip it?").fill("odd answers")
    operator.get_by_role("button", name="Trip it").click()
    expect(controls.locator("#breakers")).to_contain_text("Tripped by staff: odd answers")

    visit(timeline, f"/tasks/{site.agent.submit('storing', name=world.name)}/")
    expect(timeline.locator("#task")).to_contain_text("Held by a breaker")
    expect(controls.locator("#breakers td.amount").first).to_have_text("1")
    assert world.calls() == []
    controls.get_by_role("button", name="Reset…").click()
    controls.get_by_label("Why is it safe now?").fill("mended")
    controls.get_by_role("button", name="Reset it").click()
    expect(operator.locator("#controls")).to_contain_text("breakers are closed")
    expect(timeline.locator("#task")).to_contain_text("Completed")
    assert len(world.calls()) == 1


def test_the_clock_sends_a_signed_webhook(site, http, world):
    secret = site.command("notify", "add", "hook", f"http://{http.address}", "--webhook")
    task = site.agent.submit("storing", name=world.name)
    headers, body = until(lambda: [each for each in http.requests if task.encode() in each[1]])[0]
    assert Webhook(secret).verify(body, headers)["type"] == "task.completed"
    site.command("notify", "remove", "hook")


def events_until_dropped(user, task, last_id, lines):
    """Yields the whole events among a stream's first lines, and then closes the connection."""
    headers = {"Last-Event-ID": last_id} if last_id else {}
    with user.http.stream("GET", f"/tasks/{task}/stream", headers=headers) as response:
        event = {}
        for line in islice(response.raise_for_status().iter_lines(), lines):
            if line and not line.startswith(":"):
                name, _, value = line.partition(": ")
                event[name] = value
            elif event and not line:
                yield event["id"], event["event"], json.loads(event["data"])
                event = {}


def test_a_stream_that_is_dropped_and_resumed_has_every_step_once_and_in_order(site, world):
    # The task goes past its first step, and past its approval, only when the stream has got there.
    world.held.touch()
    task = site.agent.submit("storing_and_paying", name=world.name, times=30)
    random, last_id, connections = Random(1), "", 0
    seen = {name: [] for name in ("step", "progress", "waiting", "end")}
    while not seen["end"]:
        connections += 1
        assert connections < 200, "The stream does not get to its end."
        # An event has four lines, so most drops come in the middle of one.
        for id, name, data in events_until_dropped(
            site.agent, task, last_id, random.randint(1, 20)
        ):
            world.held.unlink(missing_ok=True)
            if name == "waiting" and not seen["waiting"]:
                site.staff.decide(site.staff.request_of(task))
            seen[name].append(data)
            last_id = id

    assert connections > 10
    assert [step["position"] for step in seen["step"]] == list(range(1, 32))
    assert [step["tool"] for step in seen["step"]] == ["store"] * 16 + ["pay"] + ["store"] * 14
    assert [report["done"] for report in seen["progress"]] == list(range(30))
    assert seen["waiting"][0]["waiting_for"] == "approval"
    assert [end["state"] for end in seen["end"]] == ["completed"]


def test_a_large_payment_to_a_new_payee_through_an_edit_two_stages_and_its_undo_window(
    site, browser
):
    people = {"editor": "finance", "finance": "finance", "treasury": "treasury"}
    editor, finance, treasury = (
        live_page(site.add_user(name, "reviewer", group=group), browser)
        for name, group in people.items()
    )
    task, timeline = wire(site, "north", "18000.00"), live_page(site.staff, browser)
    visit(timeline, f"/tasks/{task}/")
    for page in (editor, finance, treasury):
        visit(page, site.staff.request_of(task)["url"])
    expect(editor.locator("#request")).to_contain_text("First payment to north")
    expect(treasury.locator("#panel")).to_contain_text("turn of the group finance")

    editor.get_by_text("Edit the call").click()
    editor.get_by_label("amount").fill("12,500.00 USD")
    editor.get_by_role("button", name="Save the edit").click()
    expect(editor.locator("#panel")).to_contain_text("You are a maker")
    expect(timeline.locator("#step-1-summary")).to_contain_text("Wire 12,500.00 USD to north")
    # No button changes its meaning under the pointer.
    expect(finance.locator("#panel")).to_contain_text("This request has changed")
    follow(finance.get_by_role("link", name="Show the form"))
    finance.get_by_role("button", name="Approve: Wire 12,500.00 USD to north").click()

    expect(treasury.locator("#seats")).to_contain_text("Approved finance")
    follow(treasury.get_by_role("link", name="Show the form"))
    treasury.get_by_role("button", name="Approve").click()
    for page in (treasury, editor):
        expect(page.get_by_text("Recall…")).to_be_visible()
    expect(timeline.locator("#task")).to_contain_text("can still be recalled")
    assert ledger(site, "north") == []

    with psycopg.connect(site.home.embedded_database_url()) as database:
        database.execute(clock_statement(300))
    expect(timeline.locator("#task")).to_contain_text("Completed")
    expect(editor.get_by_text("Recall…")).to_have_count(0)
    assert [amount for amount, _ in ledger(site, "north")] == [12500]
