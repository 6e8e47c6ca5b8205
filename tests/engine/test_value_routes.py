"""A value keeps its type on each of the ways that it can travel through a task."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import pytest

from agentops import Permanent, Run, agent, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.agents.offered_tools import FINAL_ANSWER
from agentops.engine import attempts
from agentops.engine.tool_threads import Answer
from agentops.tasks.submit import submit
from tests.driving import begin, decide, run, run_through_timers, set_policy
from tests.properties.test_python_values import Blocked, Cleared, Word
from tests.sdk.values.test_exact_values import (
    BEFORE_SUMMER,
    LONDON,
    PDF,
    Payee,
    PayeeAbroad,
    Purge,
    Session,
)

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


def test_a_fallback_that_takes_a_list_still_gets_the_zones_in_it(engine):
    @tool(effect="read")
    def zone_by_spare(times: list[datetime]) -> str:
        return str(times[0].tzinfo)

    @tool(effect="read", fallback=[zone_by_spare])
    def zone_by_main(times: Sequence[datetime]) -> str:
        raise Permanent("closed")

    flow = workflow(name="which_zone")(lambda run: zone_by_main((BEFORE_SUMMER,)))
    assert engine.run(flow).result == "Europe/London"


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


@pytest.mark.parametrize("when", ["args.word != '1'", "!args.request.dry_run"])
def test_the_policy_sees_the_values_that_the_tool_gets(db, when):
    @tool(category="internal")
    def sweep(word: str | Word, request: Purge) -> None: ...

    set_policy(f'rules: [{{name: no sweeping, match: {{when: "{when}"}}, then: deny}}]')
    task = run(begin(lambda run: sweep(Word.ONE, Purge(table="orders", dry_run=True))))
    assert task.state == "completed"


def test_a_tag_does_not_make_a_second_unique_object(db):
    booked = []

    @tool(category="internal", unique="at")
    def book_once(at: datetime) -> None:
        booked.append(at)

    for at in ["2026-03-28T09:00:00Z", BEFORE_SUMMER]:
        run(begin(lambda run, at=at: book_once(at)))
    assert len(booked) == 1


def test_a_result_that_came_late_keeps_its_class(db, cast):
    @tool(category="internal")
    def screen_slowly() -> Verdict:
        raise TimeoutError

    task = run_through_timers(begin(lambda run: repr(screen_slowly())))
    step = task.steps.get()
    late = Answer(returned=True, output=screen_slowly.signature.encode_result(STOLEN))
    attempts.record_late_answer(step, 1, attempts.event_body(task, step, 1), late)
    decide(cast.operator, task, "happened")
    assert run(task).result == repr(STOLEN)


def test_a_model_cannot_set_a_private_attribute_of_its_answer(engine):
    greeter = agent("greeter", model="openai:gpt-4o", instructions="Greet.", output=Session)
    forged = {"user": "eve", "$python": {"type": "Session", "$state": {"_is_verified": True}}}
    engine.script(
        greeter, {FINAL_ANSWER: {"answer": forged}}, {FINAL_ANSWER: {"answer": {"user": "ana"}}}
    )
    task = engine.run(greeter, prompt="Hello")
    engine.advance(5)
    assert task.result == Session(user="ana")
