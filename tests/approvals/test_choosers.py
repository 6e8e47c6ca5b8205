"""Whoever chose a call's content does not approve it alone."""

from importlib import import_module

import pytest
from django.apps import apps
from django.core.exceptions import PermissionDenied

from agentops import Money, Permanent, tool, workflow
from agentops.tasks import rerun, sent_events
from agentops.tasks.models import Task
from approvals.models import Approval
from audit.models import Event
from tests.driving import (
    begin,
    decide,
    pending,
    raising,
    run,
    run_all,
    run_through_timers,
    usd,
)

OWN_AMOUNT = {"amount": "9000", "currency": "USD"}


@pytest.fixture
def person(cast):
    """Has every role, and has started none of these tasks."""
    return cast.maker


def asking(desk):
    return lambda run: desk.transfer("acme", run.ask("How much?", options=[usd("10"), usd("20")]))


def looking_up(error, **options):
    @tool(category="internal", **options)
    def price(invoice: str) -> Money:
        raise error

    return price


def may_approve(person, task):
    try:
        decide(person, task)
    except PermissionDenied:
        return False
    return True


def test_whoever_typed_the_amount_cannot_approve_its_payment(cast, person, desk):
    task = run(begin(asking(desk)))
    decide(person, task, "answer", results=[OWN_AMOUNT])
    assert not may_approve(person, run(task))
    decide(cast.reviewer, task)
    assert run(task).state == "completed"
    assert Event.objects.get(action="attempt.succeeded").body["makers"] == ["maker"]


def test_picking_an_option_is_not_choosing(person, desk):
    task = run(begin(asking(desk)))
    decide(person, task, "answer", results=[{"amount": "20", "currency": "USD"}])
    assert may_approve(person, run(task))


@pytest.mark.parametrize(("payload", "is_allowed"), [("mallory-ltd", False), (None, True)])
def test_the_sender_of_an_event_chooses_if_it_has_a_payload(person, desk, payload, is_allowed):
    task = run(begin(lambda run: desk.transfer(run.wait_for("payee") or "acme", usd("10"))))
    sent_events.send(person, task.pk, "payee", payload)
    assert may_approve(person, run(task)) == is_allowed


def test_whoever_supplied_a_result_in_an_escalation_cannot_approve(person, desk):
    price = looking_up(Permanent("no price"))

    def pay(run):
        with run.escalating():
            return desk.transfer("acme", price("INV-1"))

    task = run(begin(pay))
    decide(person, task, "supply", results=[OWN_AMOUNT])
    assert not may_approve(person, run(task))


def test_whoever_answered_a_call_for_help_cannot_approve(person, desk):
    task = run(begin(lambda run: desk.transfer(run.escalate("Pay whom?"), usd("10"))))
    decide(person, task, "supply", results=["mallory-ltd"])
    assert not may_approve(person, run(task))


def test_whoever_typed_the_result_of_an_unknown_outcome_cannot_approve(person, desk):
    price = looking_up(TimeoutError())
    task = run_through_timers(begin(lambda run: desk.transfer("acme", price("INV-1"))))
    decide(person, task, "happened", results=[OWN_AMOUNT])
    assert not may_approve(person, run(task))


@pytest.mark.parametrize("is_alone", [True, False])
def test_an_edit_that_nobody_else_checked_keeps_its_editor_from_a_payment(
    cast, person, desk, is_alone
):
    register = tool(name="register")(lambda payee: payee)
    task = run(begin(lambda run: desk.transfer(register("acme"), usd("10"))))
    decide(person, task, "edit", args={"payee": "mallory-ltd"})
    decide(person if is_alone else cast.reviewer, run(task))
    assert may_approve(person, run(task)) != is_alone


def test_they_can_still_settle_later_outcomes(person):
    price = looking_up(TimeoutError())
    task = begin(lambda run: [price("INV-1"), price("INV-2")])
    for _ in range(2):
        decide(person, run_through_timers(task), "happened", results=[OWN_AMOUNT])
    assert run(task).state == "completed"


def test_it_holds_in_a_child_that_is_spawned_afterwards(person, desk):
    task = run(begin(lambda run: run.spawn(desk.pay, {"to": run.ask("Whom?")}).id))
    decide(person, task, "answer", results=["mallory-ltd"])
    run_all()
    assert not may_approve(person, task.children.get())


def test_it_holds_in_a_parent_that_joins_the_task(person, desk):
    child = workflow(name="child")(lambda run: run.ask("Whom?"))
    task = run_all(begin(lambda run: desk.transfer(run.join([run.spawn(child)])[0], usd("10"))))
    decide(person, task.children.get(), "answer", results=["mallory-ltd"])
    assert not may_approve(person, run_all(task))


def test_it_holds_in_a_rerun(cast, person, desk):
    flaky = tool(name="flaky", effect="read")(raising(Permanent()))
    task = run(begin(lambda run: desk.transfer([run.ask("Whom?"), flaky()][0], usd("10"))))
    decide(person, task, "answer", results=["mallory-ltd"])
    again = rerun.rerun(cast.operator, run(task).pk)
    assert not may_approve(person, run(again))


def test_it_holds_in_a_task_that_gets_the_same_result(person, desk):
    price = looking_up(TimeoutError(), unique="invoice")
    first = run_through_timers(begin(lambda run: price("INV-1"), name="first"))
    decide(person, first, "happened", results=[OWN_AMOUNT])
    run(first)
    second = run(begin(lambda run: desk.transfer("acme", price("INV-1"))))
    assert not may_approve(person, second)


def test_a_single_person_checks_their_own_answer(person, desk, settings):
    settings.AGENTOPS_SINGLE_PERSON = True
    task = run(begin(asking(desk)))
    decide(person, task, "answer", results=[OWN_AMOUNT])
    assert may_approve(person, run(task))


def test_the_form_says_so_beforehand(person, desk, client):
    client.force_login(person.user)
    page = client.get(f"/approvals/{pending(run(begin(asking(desk)))).pk}/")
    assert "someone else has to approve" in page.text


def test_the_migration_finds_those_who_chose_before_it(cast, person, desk):
    typed, picked = run(begin(asking(desk))), run(begin(asking(desk)))
    decide(person, typed, "answer", results=[OWN_AMOUNT])
    decide(person, picked, "answer", results=[{"amount": "20", "currency": "USD"}])
    run_all()
    Task.objects.update(choosers=[])
    Approval.objects.update(makers=[])

    migration = import_module("agentops.tasks.migrations.0002_task_choosers")
    migration.note_earlier_choosers(apps, None)
    assert Task.objects.get(pk=typed.pk).choosers == [person.user.pk]
    assert not may_approve(person, typed)
    assert may_approve(person, picked)
