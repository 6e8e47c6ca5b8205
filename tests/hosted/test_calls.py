"""A hosted tool is gated, retried, verified and undone like any other, and runs only once."""

from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from agentops import File, Money, Permanent, Retry, Run, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine import host_claims, leases
from agentops.guards import breakers, kill_switch
from agentops.health import alerts
from agentops.sdk.errors import DefinitionError
from agentops.tasks import actions, call_descriptions, pruning
from agentops.tasks.models import Attempt, HostCall
from agentops.tasks.rerun import Changes, rerun
from audit.visibility import EVERYTHING
from tests.driving import (
    Pause,
    advance,
    begin,
    decide,
    fresh,
    in_thread,
    nudge,
    pending,
    run,
    run_all,
    set_policy,
    start,
    usd,
)
from tests.hosted.conftest import HostProcess
from tests.pages import open_task


def declare(*hooks, **options):
    """A workflow that makes one refund, which needs no review unless the options say so."""

    @tool(**{"host": "Shop", "category": "internal", "summary": "Refund {order}"} | options)
    def refund(order: str, amount: Money) -> str:
        raise AssertionError("This runs only in the host.")

    for hook in hooks:
        getattr(refund, hook)((lambda receipt: None) if hook == "compensate" else (lambda: None))

    @workflow
    def refund_order(run: Run, order: str = "A-1") -> str:
        return refund(order, usd("25.00"))

    refund_order.refund = refund
    return refund_order


def started(*hooks, **options):
    return run(start(declare(*hooks, **options)))


def state_of_call(task):
    (call,) = call_descriptions.of_family(fresh(task)).calls
    return call.state


def test_it_is_offered_only_after_its_approval_and_its_result_comes_back(host, cast):
    task = started(category="external_action")
    assert host.claim() is None
    decide(cast.reviewer, task)
    assert run(task).waiting_for == "host"
    assert state_of_call(task) == "not_sent"
    assert host.poll() == {"has_work": True, "declared": ["refund"]}

    call = host.claim()
    assert call["args"] == {"order": "A-1", "amount": {"amount": "25.00", "currency": "USD"}}
    assert state_of_call(task) == "in_flight"
    assert Attempt.objects.get().worker == "shop@one"
    host.report(call, result="refund-1")
    assert run(task).result == "refund-1"
    assert HostCall.objects.get().arguments is None


def test_one_claimant_gets_a_call_and_gets_it_again_if_the_response_is_lost(host, shop_user):
    started()
    others = [HostProcess(shop_user, f"p{number}") for number in range(4)]
    claims = [each.result(60) for each in [in_thread(each.claim, "same") for each in others]]
    ((winner, call),) = [pair for pair in zip(others, claims, strict=True) if pair[1]]
    assert winner.claim("same")["id"] == call["id"]
    assert winner.claim() is None
    assert Attempt.objects.count() == 1


def test_a_host_takes_and_reports_only_its_own_calls(host, shop_user, cast):
    task = started()
    stranger = HostProcess(cast.agent.user)
    assert stranger.poll() == {"has_work": False, "declared": []}
    assert stranger.claim() is None
    assert HostProcess(shop_user, functions=["other"]).claim() is None
    assert host.report({"id": HostCall.objects.get().pk}, result="unclaimed") == 404
    call = host.claim()
    assert stranger.report(call, result="forged") == 404
    host.report(call, result="first")
    assert host.report(call, failure="permanent") == 204
    assert run(task).result == "first"


def test_the_kill_switch_is_checked_at_the_claim(host):
    task = started()
    kill_switch.trip(THE_SERVER, "Stop.")
    assert host.claim() is None
    assert run(task).waiting_for == "kill_switch"
    assert not host.poll()["has_work"]
    kill_switch.release(THE_SERVER.actor, "Go on.")
    run(nudge(task))
    host.serve("refund", result="done")


def test_a_halt_lists_a_call_in_flight_and_holds_a_hook(host):
    flow = declare("check")
    first, second = run(start(flow)), run(start(flow, order="A-2"))
    host.serve("refund.check", result=True)
    run(first)
    assert host.claim()["function"] == "refund"
    assert len(kill_switch.trip(THE_SERVER, "Stop.")) == 1
    assert host.claim() is None
    assert run(second).waiting_for == "kill_switch"


def test_a_policy_that_has_changed_since_the_offer_judges_the_call(host):
    task = started()
    set_policy("rules: [{name: never, match: {tool: refund}, then: deny}]")
    assert host.claim() is None
    assert "Denied" in run(task).error


def test_a_limit_and_a_breaker_hold_a_call_that_has_a_check(host):
    set_policy("limits: [{name: one, tool: refund, calls: 1, per: hour, over: wait}]")
    flow = declare("check")
    tasks = [run(start(flow, order=order)) for order in "AB"]
    for _ in tasks:
        host.serve("refund.check", result=True)
    run_all()
    host.serve("refund", result="done")
    assert host.claim() is None
    assert run_all(tasks[1]).waiting_for == "limit"

    advance(3601)
    breakers.trip(THE_SERVER, "tool", "refund", "Careful.")
    run_all()
    host.serve("refund.check", result=True)
    run_all()
    assert host.claim() is None
    assert run_all(tasks[1]).waiting_for == "breaker"


@pytest.mark.parametrize("action", [actions.pause, actions.cancel])
@pytest.mark.parametrize("has_worker_seen_it", [False, True])
def test_a_stopped_task_gives_a_host_nothing(host, action, has_worker_seen_it):
    task = started()
    action(THE_SERVER, task.pk)
    if has_worker_seen_it:
        run(task)
    assert host.claim() is None
    assert not host.poll()["has_work"]
    assert not Attempt.objects.exists()


def test_a_cancel_waits_for_the_call_in_flight_and_has_the_host_undo_it(host):
    task = started("compensate")
    call = host.claim()
    actions.cancel(THE_SERVER, task.pk)
    assert run(task).waiting_for == "host"
    host.report(call, result="refund-1")
    run(task)
    assert host.serve("refund.undo")["args"] == {"receipt": "refund-1"}
    assert run(task).state == "cancelled"
    assert state_of_call(task) == "undone"


def test_a_check_runs_before_the_review_and_again_before_the_attempt(host, cast):
    task = started("check", category="external_action")
    host.serve("refund.check", result=True)
    decide(cast.reviewer, run(task))
    run(task)
    host.serve("refund.check", result=False)
    assert "CheckFailed" in run(task).error
    assert not Attempt.objects.exists()


def test_an_offer_that_has_waited_is_replayed_and_checked_again(host):
    task = started("check")
    host.serve("refund.check", result=True)
    run(task)
    advance(host_claims.OFFER_HOLDS_FOR.total_seconds() + 1)
    assert host.claim() is None
    run(task)
    host.serve("refund.check", result=True)
    run(task)
    host.serve("refund", result="done")


def test_a_host_that_returns_after_a_deploy_makes_no_call_of_the_old_code(host):
    flow = declare()
    task = run(start(flow))
    flow.fn = lambda run, order: flow.refund(order, usd("2.50"))
    advance(3600)
    assert host.claim() is None
    assert run(task).waiting_for == "code"
    assert host.claim() is None


def test_a_refusal_is_retried_when_the_host_asks_and_as_the_workflow_says(host):
    refund = declare().refund

    def flow(run):
        with run.retrying(Retry(attempts=2, delay=0)):
            refund("A-1", usd(1))

    task = run(begin(flow))
    first = host.serve("refund", failure="transient", error="busy", retry_after=60)
    assert run(task).waiting_for == "timer"
    advance(60)
    run(task)
    second = host.serve("refund", failure="transient", error="busy")
    assert (second["attempt"], second["idempotency_key"]) == (2, first["idempotency_key"])
    assert run(task).error == "refund: Transient: busy"


def test_refused_credentials_are_refreshed_in_the_host(host):
    task = started("refresh", "check")
    for function, said in [
        ("refund.check", {}),
        ("refund", {"failure": "auth_expired"}),
        ("refund.refresh", {}),
        ("refund.check", {}),
        ("refund", {"result": "done"}),
    ]:
        host.serve(function, **said)
        run(task)
    assert fresh(task).result == "done"


def lose_the_host(host, task):
    call = host.claim()
    advance(31)
    assert run(task).waiting_for == "outcome"
    advance(30)
    run(task)
    return call


def test_verify_finds_what_a_dead_host_had_done(host):
    task = started("verify")
    call = lose_the_host(host, task)
    assert state_of_call(task) == "unknown"
    asked = host.serve("refund.verify", result="refund-1")
    assert asked["idempotency_key"] == call["idempotency_key"]
    assert run(task).result == "refund-1"
    assert Attempt.objects.count() == 1


def test_a_call_that_verify_rules_out_is_made_again(host):
    task = started("verify")
    lose_the_host(host, task)
    host.serve("refund.verify", failure="not_done")
    run(task)
    assert host.serve("refund", result="refund-1")["attempt"] == 2


def test_an_operator_is_asked_if_verify_gets_no_answer_either(host):
    task = started("verify")
    lose_the_host(host, task)
    host.claim()
    advance(31)
    assert pending(run(task)).kind == "outcome"


def test_an_operator_is_asked_if_no_host_takes_verify(host):
    task = started("verify")
    lose_the_host(host, task)
    advance(300)
    assert run(nudge(task)).waiting_for == "host"
    advance(301)
    assert pending(run(task)).kind == "outcome"
    assert not host.poll()["has_work"]


def test_a_rejection_does_not_wait_for_the_host(host, cast):
    task = started("check", category="external_action")
    host.serve("refund.check", result=True)
    decide(cast.reviewer, run(task), "reject", comment="No.")
    assert "Rejected" in run(task).error


def test_an_old_offer_keeps_its_place_while_it_is_renewed(host):
    flow = declare()
    old = run(start(flow))
    advance(60)
    run(start(flow, order="new"))
    assert [host.claim(), host.claim()] == [None, None]
    run(old)
    assert host.claim()["args"]["order"] == "A-1"


def test_an_offer_from_before_its_tool_moved_does_not_speak_for_a_local_attempt(host):
    flow, pause = declare(retry=Retry(delay=0)), Pause()
    task = run(start(flow))
    advance(60)
    host.claim()
    flow.refund.host, flow.refund.fn = "", lambda **_: pause()
    dead_worker = pause.holding(task)
    advance(leases.duration().total_seconds() + 60)
    assert run(task).steps.get().status == "unknown"
    pause.end()
    dead_worker.result(60)


def test_a_late_success_keeps_the_call_from_being_repeated(host):
    task = started("verify")
    call = lose_the_host(host, task)
    host.serve("refund.verify", failure="not_done")
    run(task)
    host.report(call, result="refund-1")
    assert host.claim() is None
    assert run(task).waiting_for == "host"
    assert host.claim()["function"] == "refund.verify"
    assert Attempt.objects.get().late_output == "refund-1"


def test_an_error_that_is_no_refusal_leaves_the_outcome_unknown(host):
    task = started()
    host.serve("refund", failure="other", error="KeyError: 'x'")
    assert run(task).waiting_for == "outcome"


def test_an_idempotent_call_is_sent_again_under_its_key(host):
    task = started(effect="idempotent", retry=Retry(delay=0))
    first = host.claim()
    advance(31)
    run(task)
    assert host.claim()["idempotency_key"] == first["idempotency_key"]


def test_a_report_that_is_in_before_the_worker_looks_counts(host):
    task = started()
    host.serve("refund", result="refund-1")
    advance(3600)
    assert run(task).result == "refund-1"


@pytest.mark.parametrize(
    "said",
    [
        {"result": {"not": "text"}},
        {"result": {"$python": {"type": "tuple", "value": []}}},
        {"result": "x" * 1_100_000},
        {"failure": "lost_result", "error": "it is a socket"},
    ],
)
def test_a_result_that_does_not_fit_is_lost_and_the_call_is_not_repeated(host, said):
    task = started()
    host.serve("refund", **said)
    assert "ran, but its result cannot be stored" in run(task).error
    assert task.steps.get().had_effect


def test_a_web_process_that_dies_in_a_claim_leaves_no_doubt(host, monkeypatch):
    task = started(retry=Retry(delay=0))
    with monkeypatch.context() as patch:
        patch.setattr(host_claims, "lock_task", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            host_claims.claim(host.caller, "one", ["refund"], "a")
    advance(leases.duration().total_seconds() + 60)
    assert run(task).waiting_for == "host"
    assert host.serve("refund", result="done")["attempt"] == 2


def test_a_host_reads_the_files_of_its_call_and_returns_only_its_own(host):
    document = File("a.txt", b"text")

    @tool(host="shop", effect="read", name="refund")
    def stamp(file: File) -> File: ...

    task = run(begin(lambda run: stamp(File("a.txt", b"text")).name))
    assert host.api.get(f"/files/{document.sha256}").status_code == 404
    call = host.claim()
    assert host.api.get(f"/files/{document.sha256}").getvalue() == b"text"
    host.report(call, result=call["args"]["file"] | {"sha256": "0" * 64})
    assert "There is no file" in run(task).steps.get().attempts.get().error


def test_the_approved_lines_of_a_batch_are_hosted_calls(host, cast):
    refund = declare().refund
    lines = [{"order": order, "amount": usd(1)} for order in "AB"]
    task = run(begin(lambda run: [line.result for line in run.batch(refund, lines)]))
    assert host.claim() is None
    decide(cast.reviewer, task, drop=[1])
    run_all()
    assert host.serve("refund", result="refund-B")["args"]["order"] == "B"
    assert run_all(task).result == [None, "refund-B"]


def test_a_dry_run_offers_a_host_no_effect_and_no_hook(host):
    task = started("check")
    actions.pause(THE_SERVER, task.pk)
    run(task)
    assert run(rerun(THE_SERVER, task.pk, changes=Changes(dry_run=True))).state == "cancelled"
    assert not host.poll()["has_work"]


def test_a_local_tool_falls_back_on_a_hosted_one(host):
    @tool(category="internal", fallback=[declare().refund])
    def first_choice(order: str, amount: Money) -> str:
        raise Permanent("closed")

    task = run(begin(lambda run: first_choice("A-1", usd(1))))
    host.serve("refund", result="refund-1")
    assert run(task).result == "refund-1"


def doctor():
    out = StringIO()
    with pytest.raises(CommandError):
        call_command("doctor", stdout=out)
    return out.getvalue()


def test_a_host_that_is_away_shows_on_the_task_in_doctor_and_as_an_alert(host, client, cast, api):
    task = started("verify")
    away = "The host shop is away"
    client.force_login(cast.operator.user)
    assert away in open_task(client, task).words("#unserved")
    assert away in api.operator.get(f"/tasks/{task.pk}").json()["waiting_note"]
    assert away in doctor()
    advance(31)
    alerts.watch()
    assert away in alerts.open_alerts(EVERYTHING).get(kind="host:shop").text

    host.own["functions"] = ["refund"]
    host.poll()
    assert not open_task(client, task).has("#unserved")
    assert "none of its processes serves refund.verify" in doctor()


def test_doctor_names_a_host_that_is_no_user(db):
    declare()
    assert "agentops user add shop --role agent" in doctor()


def test_its_rows_are_pruned_with_its_task(host):
    task = started()
    host.serve("refund", result="done")
    run(task)
    advance(8 * 86400)
    pruning.prune()
    assert not HostCall.objects.exists()


@pytest.mark.parametrize("name", ["", " ", None, ["shop"]])
def test_a_host_has_to_be_a_name(name):
    with pytest.raises(DefinitionError, match="host must be the name of a user"):
        declare(host=name)


def test_a_test_can_fake_it_or_see_it_wait(engine):
    flow = declare("check", "verify")
    assert engine.run(flow).waiting_for == "host"
    engine.fake(flow.refund, returns="faked")
    assert engine.run(flow, order="A-2").result == "faked"
