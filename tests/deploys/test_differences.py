"""The code changes while a task waits."""

from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

from agentops import Retry, Transient, tool
from agentops.sdk import registry
from tests.deploys.fleet import deploy
from tests.driving import Desk, advance, decide, nudge, pending, raising, run, start, start_calling


@pytest.fixture
def approved(cast, desk):
    task = run(start(deploy(lambda run: desk.pay(run, "acme"))))
    decide(cast.reviewer, task)
    return task


def test_a_compatible_change_completes(desk, approved):
    deploy(lambda run: desk.pay(run, to="acme").upper())
    assert run(approved).result == "RECEIPT-1"


@pytest.mark.parametrize(
    ("body", "difference"),
    [
        (lambda desk, run: desk.pay(run, "other"), 'now calls transfer({"to": "other"'),
        (lambda desk, run: None, "ends before step 1 (transfer)"),
        (lambda desk, run: 1 / 0, "raises ZeroDivisionError"),
        (lambda desk, run: run.now(), "now calls run.now"),
    ],
)
def test_another_call_waits_for_the_old_code(desk, approved, body, difference):
    deploy(lambda run: body(desk, run))
    task = run(approved)
    assert (task.waiting_for, desk.paid) == ("code", [])
    assert difference in task.waiting_note

    deploy(lambda run: desk.pay(run, "acme"))
    advance(61)
    assert (run(task).state, desk.paid) == ("completed", ["acme"])


def test_a_missing_workflow_waits_for_code(approved):
    del registry.workflows["flow"]
    assert "no workflow named 'flow'" in run(approved).waiting_note


def test_input_that_no_longer_fits_waits_for_code(approved):
    deploy(lambda run, region: None)
    assert "'region' is missing" in run(approved).waiting_note


def test_a_crash_after_an_effect_waits_for_the_mended_code(desk, approved):
    deploy(lambda run: desk.pay(run, "acme").nonsense)
    task = run(approved)
    assert task.waiting_for == "code"
    assert "AttributeError" in task.waiting_note

    deploy(lambda run: desk.pay(run, "acme"))
    assert (nudge(task).result, desk.paid) == ("receipt-1", ["acme"])


def test_a_changed_default_does_not_change_what_was_approved(cast):
    @tool
    def send(express: bool = False):
        return express

    task = run(start(deploy(lambda run: send())))
    decide(cast.reviewer, task)

    @tool
    def send(express: bool = True):  # noqa: F811
        return express

    assert run(task).result is False


def test_a_new_argument_is_reviewed_before_it_runs(cast):
    @tool
    def send(to: str): ...

    task = run(start(deploy(lambda run: send("acme"))))
    first = pending(task)

    @tool
    def send(to: str, copy_to: str = "all"): ...  # noqa: F811

    assert nudge(task).waiting_for == "approval"
    assert pending(task).subject["args"] == {"to": "acme", "copy_to": "all"}
    assert pending(task).digest != first.digest


def test_a_new_reason_opens_an_approved_call_again(approved):
    stricter = Desk(irreversible=True)
    deploy(lambda run: stricter.pay(run, "acme"))
    assert (run(approved).waiting_for, stricter.paid) == ("approval", [])
    assert "It cannot be undone." in pending(approved).reasons


def test_a_default_that_differs_each_time_runs_as_it_was_shown(cast):
    class Order(BaseModel):
        id: str = Field(default_factory=lambda: uuid4().hex)

    @tool
    def place(order: Order) -> str:
        return order.id

    task = run(start_calling(place, order={}))
    shown = decide(cast.reviewer, task).subject["args"]["order"]["id"]
    assert run(task).result == shown


def test_a_tool_that_became_idempotent_does_not_repeat_its_earlier_attempt(db):
    before = Desk(raising(Transient()), category="internal", retry=Retry(delay=5))
    task = run(start(before.pay))
    after = Desk(category="internal", effect="idempotent")
    advance(10)
    assert (run(task).waiting_for, after.paid) == ("code", [])


def test_a_result_that_no_longer_fits_waits_for_code(cast, desk):
    @tool(effect="read")
    def fetch() -> str:
        return "text"

    task = run(start(deploy(lambda run: [fetch(), desk.pay(run)])))

    @tool(effect="read")
    def fetch() -> int: ...  # noqa: F811

    assert "result of step 1 (fetch) no longer fits" in nudge(task).waiting_note
