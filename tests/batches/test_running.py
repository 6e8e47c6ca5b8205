"""Each line is an ordinary call, with all that is promised of one."""

import pytest
from django.core.exceptions import PermissionDenied
from django.db.backends.utils import CursorWrapper

from agentops import Money, Permanent, Retry, Transient, tool, workflow
from agentops.engine.batches import creation
from agentops.engine.batches import decisions as batch_decisions
from agentops.engine.worker import run_task
from agentops.exceptions import Conflict
from agentops.guards import kill_switch
from agentops.sdk import batches
from agentops.tasks import actions, batch_progress, consequences, rerun, rerun_rules
from agentops.tasks.models import Batch, Line, Task, WaitingFor
from agentops.tasks.queue import wake_all
from approvals.models import Approval
from audit.actors import SERVER
from audit.models import Event
from audit.visibility import EVERYTHING
from tests.batches.payables import Payables, approve_and_start, gbp, lines_of
from tests.driving import (
    PAST_THE_LEASE,
    Pause,
    advance,
    begin,
    decide,
    fresh,
    pending,
    raising,
    run,
    run_all,
    run_through_timers,
    set_policy,
    start,
    start_calling,
)


def standings(payables):
    tallies = batch_progress.of_batch(payables.batch).tallies
    return {standing.value: str(tally) for standing, tally in tallies.items()}


def test_an_empty_batch_returns_at_once(payables):
    task = payables.start([])
    assert task.result == []
    assert not task.steps.exists()


def test_large_lines_are_stored_a_few_at_a_time(db, cast, monkeypatch):
    @tool
    def post(text: str) -> None: ...

    @workflow
    def mailing(run) -> None:
        run.batch(post, [{"text": letter * 400} for letter in "abcde"])

    statements, execute = [], CursorWrapper.execute

    def note_and_execute(cursor, sql, *rest):
        statements.append(str(sql))
        return execute(cursor, sql, *rest)

    # The workflow runs in another thread, which has a connection of its own.
    monkeypatch.setattr(CursorWrapper, "execute", note_and_execute)
    monkeypatch.setattr(creation, "MAX_INSERT_BYTES", 1000)
    run(start(mailing, cast.agent))
    assert Line.objects.count() == 5
    assert sum(sql.startswith('INSERT INTO "tasks_line"') for sql in statements) == 3


def test_invalid_lines_are_all_named_and_nothing_starts(payables):
    lines = lines_of(*range(1, 8))
    for index in (1, 2, 3):
        del lines[index]["to"]
    lines[5]["amount"], lines[6] = "lots", "a line"
    task = payables.start(lines)
    assert task.state == "failed"
    assert "Lines 2-4: transfer: the argument 'to' is missing." in task.error
    assert "Line 6: transfer: argument 'amount'" in task.error
    assert "Line 7: a line is a dict; got str." in task.error
    assert not Batch.objects.exists()


@pytest.mark.parametrize(
    ("lines", "options", "error"),
    [
        (iter(dict, None), {}, "up to 10,000 lines"),
        ({"to": "a"}, {}, "takes a list of lines"),
        (lines_of(1), {"at_once": 0}, "at_once must be from 1 to 100"),
        (lines_of(1, 2), {"evidence": [[]]}, "so 2 lists; got 1"),
        (lines_of(1), {"evidence": [["invoice.pdf"]]}, "evidence is a list of File"),
    ],
)
def test_a_mistake_in_the_call_is_named(payables, lines, options, error):
    assert error in payables.start(lines, **options).error


def test_lines_that_are_too_large_together_are_refused(payables, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 150)
    assert "may have 150 bytes" in payables.start(lines_of(1, 2)).error


def test_a_line_that_fails_stops_and_undoes_no_other(payables, cast):
    lines = lines_of(*range(1, 9))
    for line in lines[1:7]:
        line["to"] = "closed"
    payables.start(lines, at_once=1)
    task = payables.decide(cast.reviewer)
    assert task.result == ["succeeded", *["failed"] * 6, "succeeded"]
    assert payables.results[1].error == "transfer: Permanent: the account is closed"
    assert payables.references == ["INV-1", "INV-8"]


def test_only_so_many_lines_are_under_way_at_once(payables, cast):
    payables.start(lines_of(1, 2, 3, 4), at_once=2)
    approve_and_start(payables, cast.reviewer)
    assert payables.statuses() == ["running", "running", "approved", "approved"]
    run_task(payables.line(2).task_id)
    assert payables.statuses() == ["running", "succeeded", "running", "approved"]


def test_the_workflow_is_not_replayed_for_each_line(payables, cast):
    task = payables.start(lines_of(*range(1, 13)), at_once=2)
    assert payables.decide(cast.reviewer).fence == task.fence + 2


def test_lines_that_are_alike_are_not_a_loop(payables, cast):
    payables.start(lines_of(10) * 5)
    assert payables.decide(cast.reviewer).result == ["succeeded"] * 5


def test_the_kill_switch_holds_lines_and_its_release_counts_them_all(payables, cast):
    task = payables.start(lines_of(1, 2, 3), at_once=1)
    kill_switch.trip(cast.operator, "look")
    payables.decide(cast.reviewer)
    assert payables.paid == []
    assert standings(payables) == {"approved": "3 lines, 6 GBP"}
    release = consequences.preview_release(EVERYTHING)
    assert len(release.calls.to_be_sent) == 1
    assert [str(tally) for _, tally in release.next_lines] == ["2 lines, 5 GBP"]

    kill_switch.release(SERVER, "fine")
    wake_all(WaitingFor.KILL_SWITCH)
    assert run_all(task).result == ["succeeded"] * 3


def test_a_pause_holds_the_lines_that_have_no_task_yet(payables, cast):
    task = payables.start(lines_of(1, 2), at_once=1)
    approve_and_start(payables, cast.reviewer)
    actions.pause(cast.operator, task.pk)
    run_all()
    assert payables.statuses() == ["running", "approved"]
    actions.resume(cast.operator, task.pk)
    assert run_all(task).result == ["succeeded"] * 2


def test_stopping_keeps_back_all_but_the_line_in_flight(payables, cast):
    task = payables.start(lines_of(1, 2, 3), at_once=2)
    approve_and_start(payables, cast.reviewer)
    pause = Pause()
    payables.before_paying = lambda _: pause()
    in_flight = pause.holding(payables.line(1).task)

    assert batch_decisions.stop(cast.second_reviewer, payables.batch, "wrong file") == 3
    assert standings(payables)["in_flight"] == "1 line, 1 GBP"
    pause.end()
    in_flight.result()

    assert run_all(task).result == ["succeeded", "dropped", "dropped"]
    assert payables.references == ["INV-1"]
    assert payables.results[1].error == "Stopped by second_reviewer: wrong file"
    with pytest.raises(Conflict, match="left to stop"):
        batch_decisions.stop(cast.operator, payables.batch)


def test_stopping_withdraws_a_pending_request(payables, cast):
    task = payables.start(lines_of(1))
    with pytest.raises(PermissionDenied):
        batch_decisions.stop(cast.auditor, payables.batch)
    batch_decisions.stop(cast.operator, payables.batch)
    assert payables.approval.status == "withdrawn"
    assert run_all(task).result == ["dropped"]


def lose_the_answer_of_line_1(payables, cast):
    payables.start(lines_of(1, 2), at_once=1)
    payables.before_paying = raising(TimeoutError("no answer"))
    payables.decide(cast.reviewer)
    run_through_timers(payables.task)
    return payables.line(1).task


def test_an_unknown_outcome_goes_to_an_operator_and_holds_up_no_other_line(payables, cast):
    line_task = lose_the_answer_of_line_1(payables, cast)
    assert standings(payables) == {"unknown": "1 line, 1 GBP", "succeeded": "1 line, 2 GBP"}
    decide(cast.operator, line_task, "happened", results=["found"])
    task = run_all(payables.task)
    assert [line.result for line in payables.results] == ["found", "receipt-INV-2"]
    assert task.choosers == [cast.operator.user.pk]


def test_a_line_that_did_not_happen_is_reviewed_again(payables, cast):
    decide(cast.operator, lose_the_answer_of_line_1(payables, cast), "did_not_happen")
    run_all()
    assert payables.statuses() == ["pending", "succeeded"]
    assert "did not happen" in payables.line(1).reasons[0]
    assert payables.decide(cast.reviewer).result == ["succeeded"] * 2
    assert payables.references == ["INV-1", "INV-2"]


def test_a_line_that_has_come_back_can_be_dropped(payables, cast):
    decide(cast.operator, lose_the_answer_of_line_1(payables, cast), "did_not_happen")
    run_all()
    assert payables.decide(cast.reviewer, drop=[1]).result == ["dropped", "succeeded"]
    assert payables.line(1).task.is_final


def test_cancelling_a_line_that_has_come_back_closes_the_request(payables, cast):
    line_task = lose_the_answer_of_line_1(payables, cast)
    decide(cast.operator, line_task, "did_not_happen")
    run_all()
    actions.cancel(cast.operator, line_task.pk)
    assert run_all(payables.task).result == ["dropped", "succeeded"]
    assert not payables.approval.is_pending


def test_a_line_whose_worker_dies_is_not_sent_twice(payables, cast):
    payables.start(lines_of(1))
    approve_and_start(payables, cast.reviewer)
    pause = Pause()
    payables.before_paying = lambda _: pause()
    dead = pause.holding(payables.line(1).task)
    advance(PAST_THE_LEASE + 60)
    assert run(payables.line(1).task).waiting_for == "outcome"
    pause.end()
    dead.result()
    assert payables.references == ["INV-1"]


def test_a_check_runs_before_each_line(payables, cast):
    payables.transfer.check(lambda reference: reference != "INV-2")
    payables.start(lines_of(1, 2))
    assert payables.decide(cast.reviewer).result == ["succeeded", "failed"]
    assert "CheckFailed" in payables.results[1].error


def test_unique_pays_the_same_line_once_and_needs_no_second_review(db, cast):
    payables = Payables(unique="reference")
    first, other = lines_of(10)[0], lines_of(10)[0] | {"amount": gbp(20)}
    payables.start([first, first, other], at_once=1)
    assert payables.line(3).reasons[-1] == "Another line has the same reference, but other details."
    assert payables.decide(cast.reviewer).result == ["succeeded"] * 3
    assert payables.total == 30
    assert standings(payables)["not_repeated"] == "1 line, 10 GBP"


def test_unique_brings_a_line_back_if_another_task_has_overtaken_it(db, cast):
    payables = Payables(unique="reference")
    payables.start(lines_of(10, 20))
    other = run(start_calling(payables.transfer, to="x", amount=gbp(5), reference="INV-1"))
    decide(cast.reviewer, other)
    payables.decide(cast.reviewer)
    assert payables.statuses() == ["pending", "succeeded"]
    assert "same reference with other arguments" in payables.line(1).reasons[-1]


def test_a_deploy_that_changes_the_lines_opens_them_again_together(payables, cast):
    task = payables.start(lines_of(1, 2, 3), at_once=1)
    approve_and_start(payables, cast.reviewer)
    parameters = payables.transfer.signature.parameters
    parameters["memo"] = parameters["iban"].replace(name="memo", default="new")
    payables.transfer.signature.codecs["memo"] = payables.transfer.signature.codecs["iban"]

    run_all(task)

    assert payables.paid == []
    assert payables.statuses() == ["pending"] * 3
    assert payables.line(3).args["memo"] == "new"
    assert Event.objects.filter(action="approval.revised").count() == 1


def test_a_replay_with_other_lines_waits_for_a_developer(payables, cast):
    payables.start(lines_of(1))
    payables.lines = lines_of(10)
    assert payables.decide(cast.reviewer).waiting_for == "code"


def test_the_blocks_around_a_batch_hold_for_its_lines(db, cast):
    fail = raising(*[Transient("busy")] * 2)

    @tool(retry=Retry(attempts=1))
    def notify(to: str) -> None:
        fail()

    def flow(run):
        with run.because("they asked"), run.retrying(Retry(attempts=3, delay=0)):
            return run.batch(notify, [{"to": "a"}])[0].status

    task = run(begin(flow))
    decide(cast.reviewer, task)
    assert run_through_timers(task).result == "succeeded"
    assert Event.objects.filter(action="attempt.started").first().body["reasoning"] == "they asked"


def test_a_later_failure_undoes_the_lines(payables, cast):
    @tool(category="internal")
    def close_books() -> None:
        raise Permanent("locked")

    payables.after_batch = lambda run: close_books()
    payables.start(lines_of(1, 2))
    assert payables.decide(cast.reviewer).state == "rolled_back"
    assert payables.paid == []
    assert standings(payables) == {"undone": "2 lines, 3 GBP"}


def test_a_cancel_undoes_what_was_paid_and_sends_no_more(payables, cast):
    task = payables.start(lines_of(1, 2, 3), at_once=1)
    approve_and_start(payables, cast.reviewer)
    run_task(payables.line(1).task_id)
    actions.cancel(cast.operator, task.pk)
    assert run_all(task).state == "cancelled"
    assert payables.paid == []
    assert standings(payables) == {"undone": "1 line, 1 GBP", "dropped": "2 lines, 5 GBP"}


def test_a_cancel_withdraws_the_request(payables, cast):
    task = payables.start(lines_of(1))
    actions.cancel(cast.operator, task.pk)
    assert run_all(task).state == "cancelled"
    assert payables.approval.status == "withdrawn"
    assert payables.statuses() == ["dropped"]


def test_a_second_run_keeps_the_batch_and_repeats_no_line(payables, cast):
    fail = raising(Permanent("locked"))

    @tool(category="internal")
    def close_books() -> None:
        fail()

    payables.after_batch = lambda run: (run.commit(), close_books())
    lines = lines_of(1, 2)
    lines[1]["to"] = "closed"
    payables.start(lines)
    task = payables.decide(cast.reviewer)
    assert "line of a batch" in rerun_rules.why_not_rerun(payables.line(2).task)

    second = run_all(rerun.rerun(cast.operator, task.pk))

    assert second.result == ["succeeded", "failed"]
    assert payables.references == ["INV-1"]


def test_rules_about_the_workflow_hold_for_its_lines(payables, cast):
    payables.start(lines_of(1))
    approve_and_start(payables, cast.reviewer)
    set_policy("rules: [{name: no, match: {when: workflow == 'month_end'}, then: deny}]")
    assert run_all(payables.task).result == ["denied"]


def test_secrets_of_lines_stay_out_of_the_trail(db, cast):
    @tool(effect="read")
    def log_in() -> dict[str, str]:
        return {"token": "s3cr3t-of-a-tool"}

    @tool(amount="amount", redact=["iban", "amount"])
    def pay(iban: str, amount: Money, memo: str) -> None: ...

    def flow(run):
        memo = f"with {log_in()['token']}"
        run.batch(pay, [{"iban": "GB29NWBK", "amount": gbp("7654.32"), "memo": memo}] * 2)

    set_policy("rules: [{name: large, match: {amount_over: 9000 GBP}, then: review}]")
    task = run(begin(flow))
    decide(cast.reviewer, task)
    assert run_all(task).state == "completed"
    trail = " ".join(str(event.body) for event in Event.objects.all())
    for secret in ("s3cr3t", "GB29NWBK", "654.32", "308.64"):
        assert secret not in trail
    assert Line.objects.count() == 2
    assert "15,308.64 GBP" in Approval.objects.get().summary
    assert fresh(task).degraded == []


@pytest.mark.parametrize("way", ["fallback", "retry"])
def test_a_later_step_of_a_line_needs_the_votes_that_the_line_took(db, cast, treasury, way):
    fail = raising(Permanent("down"))

    @tool(amount="amount")
    def wire(amount: Money) -> None: ...

    @tool(amount="amount", fallback=[wire] if way == "fallback" else [])
    def pay(amount: Money) -> None:
        fail()

    def flow(run):
        with run.escalating():
            return [line.status for line in run.batch(pay, [{"amount": gbp(900)}] * 2)]

    set_policy("""
        always_review_over: 5000 GBP
        rules:
          - {name: small, match: {amount_at_most: 1000 GBP}, then: allow}
          - {name: large, match: {amount_over: 1000 GBP}, then: review, stages: [{group: treasury}]}
    """)
    task = run(begin(flow))
    decide(treasury, task)
    run_all()
    line_task = Task.objects.get(line_number=1)
    if way == "retry":
        decide(cast.operator, line_task, "retry")
        run_all()

    assert pending(line_task).group == "treasury"
    decide(treasury, line_task)
    assert run_all(task).result == ["succeeded"] * 2
    assert all(e.body["approved_by"] for e in Event.objects.filter(action="attempt.started"))


def test_lines_that_unique_brings_back_are_asked_about_once(db, cast):
    payables = Payables(unique="reference")
    payables.start(lines_of(1, 2, 3), at_once=1)

    def overtake(run):
        for number in "123":
            payables.transfer("other", gbp(5), f"INV-{number}")

    other = run(begin(overtake))
    while not other.is_final:
        decide(cast.reviewer, other)
        other = run(other)
    payables.decide(cast.reviewer)
    assert payables.statuses() == ["pending"] * 3
    assert Event.objects.filter(action="approval.revised").count() == 1


def test_a_lines_secret_is_masked_in_the_events_of_the_batch_and_of_other_lines(db, cast):
    @tool(redact=["iban"])
    def pay(iban: str) -> None: ...

    def flow(run):
        with run.because("the new account is GB29NWBK6016"):
            run.batch(pay, [{"iban": "GB29NWBK6016"}, {"iban": "DE8937040044"}])

    task = run(begin(flow))
    decide(cast.reviewer, task, comment="I checked DE8937040044")
    run_task(task.pk)
    run_task(Line.objects.get(number=2).task_id)
    batch_decisions.stop(cast.operator, Batch.objects.get(), "DE8937040044 is wrong")
    assert run_all(task).state == "completed"
    trail = " ".join(str(event.body) for event in Event.objects.all())
    assert "GB29NWBK6016" not in trail
    assert "DE8937040044" not in trail
