"""A value keeps its type on each of the ways that it can travel through a task."""

import json
from dataclasses import dataclass
from datetime import datetime

import pytest

from agentops import Permanent, Run, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.tasks.submit import submit
from tests.driving import run
from tests.properties.test_python_values import Blocked, Cleared
from tests.sdk.test_exact_values import BEFORE_SUMMER, LONDON, PDF, Payee, PayeeAbroad, Purge

Verdict = Cleared | Blocked
STOLEN = Blocked("stolen")
ABROAD = PayeeAbroad(account="42", swift="TESTDEFF")


@dataclass
class Case:
    verdict: Verdict
    payee: Payee
    scan: bytes


CASE = Case(STOLEN, ABROAD, PDF)


def test_a_parent_and_its_child_exchange_the_same_value(engine):
    @workflow
    def hand_back(run: Run, case: Case) -> Case:
        return case

    @workflow
    def delegate(run: Run, case: Case) -> Case:
        return run.join([run.spawn(hand_back, {"case": case})])[0]

    assert engine.run(delegate, case=CASE).result == CASE


def test_a_default_reaches_the_tool_and_its_check(engine):
    seen = []

    @tool(category="internal")
    def file_case(case: Case = CASE) -> None:
        seen.append(case)

    file_case.check(lambda case: seen.append(case))
    engine.run(workflow(name="file_default")(lambda run: file_case()))
    assert seen == [CASE, CASE]


def test_a_compensation_gets_the_result_and_the_arguments(engine):
    undone = []

    @tool(category="internal")
    def open_case(payee: Payee) -> Verdict:
        return STOLEN

    open_case.compensate(lambda verdict, payee: undone.append((verdict, payee)))

    @workflow
    def open_and_wait(run: Run) -> None:
        open_case(ABROAD)
        run.sleep(60)

    engine.run(open_and_wait).cancel()
    assert undone == [(STOLEN, ABROAD)]


def test_a_fallback_gets_what_its_own_annotations_ask_for(engine):
    @tool(effect="read")
    def ask_spare(verdict: Verdict, at: str, request) -> list[str]:
        return [repr(verdict), at, repr(request)]

    @tool(effect="read", fallback=[ask_spare])
    def ask_main(verdict: Verdict, at: datetime, request: Purge) -> list[str]:
        raise Permanent("closed")

    @workflow
    def ask_either(run: Run) -> list[str]:
        return ask_main(STOLEN, BEFORE_SUMMER, Purge(table="a", dry_run=True))

    expected = [repr(STOLEN), "2026-03-28T09:00:00Z", "{'table': 'a', 'dry_run': True}"]
    assert engine.run(ask_either).result == expected


def test_an_edit_of_one_argument_leaves_the_other_exact(engine):
    @tool
    def purge_rows(request: Purge, limit: int) -> bool:
        return request.dry_run

    @workflow
    def rehearse(run: Run) -> bool:
        return purge_rows(Purge(table="orders", dry_run=True), 10)

    task = engine.run(rehearse)
    task.edit(limit=5)
    task.approve()
    assert task.result is True


def test_the_previous_result_of_a_schedule_keeps_its_class(engine):
    @workflow(schedule="0 * * * *")
    def screen_hourly(run: Run) -> Verdict:
        return Blocked(type(run.previous).__name__)

    engine.advance(2 * 3600, schedules=True)
    assert engine.tasks(screen_hourly)[1].result == Blocked("Blocked")


def asking(*options):
    return workflow(name="ask_which")(lambda run: repr(run.ask("Which?", options=options)))


def test_options_with_the_same_json_can_be_told_apart(engine):
    task = engine.run(asking(Cleared("stolen"), STOLEN))
    task.decide("answer", task.approval.subject["args"]["options"][1])
    assert task.result == repr(STOLEN)


def test_an_amended_option_keeps_its_excluded_field(engine):
    task = engine.run(asking(Purge(table="orders", dry_run=True)))
    task.decide("answer", task.approval.subject["args"]["options"][0] | {"table": "carts"})
    assert task.result == repr(Purge(table="carts", dry_run=True))


def test_an_option_is_picked_by_its_plain_json(engine):
    task = engine.run(asking(BEFORE_SUMMER))
    task.decide("answer", "2026-03-28T09:00:00Z")
    assert task.result == repr(BEFORE_SUMMER)


def test_data_that_looks_like_a_tag_is_refused_before_the_call(engine):
    @tool(category="internal")
    def forward_data(data) -> None:
        pytest.fail("It ran.")

    lookalike = {"$python": {"type": "tuple", "value": [1]}}
    task = engine.run(workflow(name="forward_lookalike")(lambda run: forward_data([lookalike])))
    assert "'$python' is reserved" in task.error


def test_a_plan_hands_a_result_on_unchanged_and_reads_it_as_plain_json(db):
    seen = []

    @tool(effect="read")
    def find_slot() -> tuple[datetime, Verdict]:
        return BEFORE_SUMMER, STOLEN

    @tool(effect="read")
    def book_slot(at: datetime, verdict: Verdict, text: str) -> None:
        seen.extend([at.tzinfo, verdict, text])

    args = {"at": "$slot[0]", "verdict": "$slot[1]", "text": "At $slot[0]"}
    steps = [{"id": "slot", "tool": "find_slot"}, {"id": "book", "tool": "book_slot", "args": args}]
    plan = json.dumps({"steps": steps, "result": "$slot"})
    task = run(submit(THE_SERVER, "plan", {"plan": plan}))
    assert seen == [LONDON, STOLEN, "At 2026-03-28T09:00:00Z"]
    assert task.result == ["2026-03-28T09:00:00Z", {"note": "stolen"}]
