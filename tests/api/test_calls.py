"""An outside agent that asks first."""

from types import SimpleNamespace

import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from agentops.agents.outside import call_protocol
from agentops.engine.due_tasks import send_due
from agentops.guards import breakers, held_tasks, kill_switch, loops
from agentops.guards.policy import versions
from agentops.tasks import actions
from agentops.tasks.models import Task
from approvals.models import Approval
from audit.actors import SERVER
from audit.models import Event
from tests.api.conftest import detail
from tests.driving import Desk, advance, decide, in_thread, nudge, pending, run, run_all, set_policy

POLICY = """
tools:
  "get_*": {effect: read}
  ping: {effect: idempotent, category: internal}
  refund: {amount: amount, currency: USD, summary: "Refund {amount} for {order}", redact: card}
rules:
  - {name: small, match: {tool: "*", amount_at_most: 20 USD}, then: allow}
"""
SMALL, LARGE = {"order": "A-1", "amount": 5}, {"order": "A-1", "amount": 45}
PAST_SETTLING = 5 * 60 + 31


class Outside:
    def __init__(self, api):
        self.api = api

    def propose(self, tool="refund", args=SMALL, key="", **more):
        body, headers = {"tool": tool, "args": args} | more, {"Idempotency-Key": key}
        self.call = self.api.post("/calls", body, **headers).json()
        self.task = Task.objects.get(pk=self.call["id"])
        return self.call

    def make(self, tool, result=None, **args):
        """Returns the status that the proposal got."""
        call = self.propose(tool, args, claimant="me", conversation="ticket-1")
        return self.report(result=result) and "made" if call["go_ahead"] else call["status"]

    def claim(self, **body):
        return self.api.post(f"/calls/{self.task.pk}/claim", body)

    def report(self, **body):
        return self.api.post(f"/calls/{self.task.pk}/report", body)

    def look(self):
        run(self.task)
        return self.api.get(f"/calls/{self.task.pk}").json()


@pytest.fixture
def agent(api):
    set_policy(POLICY)
    return Outside(api.agent)


def test_a_call_is_proposed_approved_claimed_and_reported(agent, cast):
    call = agent.propose(args=LARGE, because="It was lost", conversation="ticket-1")
    assert (call["status"], pending(agent.task).summary) == ("pending", "Refund 45 USD for A-1")
    assert call["url"].endswith(f"/approvals/{pending(agent.task).pk}/")
    assert "it is pending" in detail(agent.claim(), 409)
    decide(cast.reviewer, agent.task, "edit", args={"amount": 40})
    decide(cast.second_reviewer, run_all(agent.task))
    assert (agent.look()["status"], agent.look()["go_ahead"]) == ("ready", None)
    claimed = agent.claim().json()
    assert (claimed["args"], claimed["edited"]) == ({"order": "A-1", "amount": 40}, True)
    assert agent.report(result="r-1").json()["status"] == "succeeded"
    assert run_all(agent.task).result == "r-1"
    done = Event.objects.get(action="attempt.succeeded").body
    assert (done["approved_by"], done["conversation"]) == (["second_reviewer"], "ticket-1")
    assert done["idempotency_key"] == claimed["go_ahead"]["idempotency_key"]


def test_a_key_gives_the_same_call_and_then_its_result(agent):
    first = agent.propose(key="k", claimant="one")
    assert agent.propose(key="k", claimant="one") == first
    assert agent.propose(key="k", claimant="two")["go_ahead"] is None
    agent.report(result="r-1")
    again = agent.propose(key="k", claimant="one")
    assert (again["id"], again["result"], again["go_ahead"]) == (first["id"], "r-1", None)
    other = agent.api.post("/calls", {"tool": "refund", "args": LARGE}, **{"Idempotency-Key": "k"})
    assert "different request" in detail(other, 422)


def test_of_many_claims_at_once_one_gets_the_go_ahead(agent, cast):
    agent.propose()
    claims = [in_thread(call_protocol.claim, cast.agent, agent.task.pk) for _ in range(6)]
    errors = sorted(str(each.exception(60)) for each in claims)
    assert (errors.pop(), len(set(errors))) == ("None", 1)
    assert "it is running" in errors[0]


def test_the_kill_switch_is_checked_at_the_claim(agent, cast):
    assert agent.propose()["status"] == "ready"
    kill_switch.trip(cast.operator, "drill")
    assert "kill switch" in detail(agent.claim(), 409)
    advance(2 * 3600)
    kill_switch.release(SERVER, "over")
    send_due()
    assert agent.look()["status"] == "ready"
    agent.claim()
    (flying,) = kill_switch.trip(cast.operator, "again")
    assert flying.step.task_id == agent.task.pk
    assert agent.report(result=1).json()["status"] == "succeeded"


@pytest.fixture(params=["kill_switch", "breaker", "limit"])
def obstacle(request, agent, api, cast):
    """Something that holds a refund: `place` it, and `remove` it."""
    set_policy(POLICY + "limits: [{name: pace, tool: refund, calls: 1, per: hour, over: wait}]")
    breaker = (cast.operator, "tool", "refund", "drill")
    ways = {
        "kill_switch": (
            lambda: kill_switch.trip(cast.operator, "drill"),
            lambda: kill_switch.release(SERVER, "over"),
        ),
        "breaker": (lambda: breakers.trip(*breaker), lambda: breakers.reset(*breaker)),
        "limit": (lambda: Outside(api.agent).make("refund", **SMALL), lambda: None),
    }
    place, lift = ways[request.param]

    def remove():
        # Past the limit's hour, and past the hour for which an offer stands.
        advance(3601)
        lift()
        send_due()
        held_tasks.wake_held_tasks()

    return SimpleNamespace(name=request.param, place=place, remove=remove)


def test_a_call_that_could_not_be_claimed_is_held_and_then_made(agent, obstacle):
    obstacle.place()
    assert agent.propose()["status"] == "held"
    assert agent.task.waiting_for == obstacle.name
    obstacle.remove()
    assert agent.look()["status"] == "ready"
    assert agent.claim().json()["go_ahead"]


def test_a_call_that_was_ready_is_held_as_soon_as_it_could_not_be_claimed(agent, obstacle):
    assert agent.propose(key="k")["status"] == "ready"
    obstacle.place()
    assert agent.api.get(f"/calls/{agent.task.pk}").json()["status"] == "held"
    assert agent.propose(key="k")["status"] == "held"
    assert run(agent.task).waiting_for == obstacle.name
    obstacle.remove()
    assert agent.look()["status"] == "ready"
    assert agent.claim().json()["go_ahead"]


def test_a_ready_call_is_held_from_the_moment_that_it_is_paused(agent, cast):
    agent.propose()
    actions.pause(cast.operator, agent.task.pk, "Wait")
    paused = agent.api.get(f"/calls/{agent.task.pk}").json()
    assert paused["status"] == "held"
    assert "Paused" in paused["detail"]
    actions.resume(cast.operator, agent.task.pk)
    assert agent.look()["status"] == "ready"


def test_a_long_poll_of_a_held_call_ends_when_it_is_ready(agent, api, cast, web):
    agent.propose()
    kill_switch.trip(cast.operator, "drill")
    answer = web.get(api.agent, f"/calls/{agent.task.pk}", wait=300)
    web.until_waiting(1)
    kill_switch.release(SERVER, "over")
    run(agent.task)
    assert answer.result(60).json()["status"] == "ready"


def test_a_new_policy_is_applied_at_the_claim(agent):
    assert agent.propose("get_order")["status"] == "ready"
    set_policy("min_confidence: 0.5")
    assert "it is pending" in detail(agent.claim(), 409)


def test_a_policy_that_lands_during_the_claim_changes_what_the_tool_is(agent, monkeypatch):
    agent.propose("get_order")
    last_seen = versions.cached

    def after_a_change():
        monkeypatch.setattr(versions, "cached", last_seen)
        stale = last_seen()
        set_policy("tools: {get_order: {effect: once}}")
        return stale

    monkeypatch.setattr(versions, "cached", after_a_change)
    detail(agent.claim(), 409)
    assert agent.look()["status"] == "pending"


def test_an_undeclared_tool_needs_approval_whatever_the_rules_and_the_caller_say(agent, cast):
    set_policy("rules: [{name: all, match: {tool: '*'}, then: allow}]")
    assert agent.propose("wipe", claimant="me")["status"] == "pending"
    assert pending(agent.task).reasons == ["The policy does not declare this tool."]
    assert "effect" in detail(agent.api.post("/calls", {"tool": "wipe", "effect": "read"}), 422)
    with pytest.raises(ValidationError, match="Did you mean 'amount'"):
        decide(cast.reviewer, agent.task, "edit", args={"amont": 1})
    decide(cast.reviewer, agent.task, "edit", args={"amount": 1})
    with pytest.raises(PermissionDenied):
        decide(cast.reviewer, run_all(agent.task))


@pytest.mark.parametrize(
    ("declared", "args", "amount"),
    [
        ("amount: sum", {"sum": "1,250.50 usd"}, "1,250.50 USD"),
        ("amount: sum", {"sum": {"amount": "5", "currency": "EUR"}}, "5 EUR"),
        ("amount: a.b, currency: usd, cents: true", {"a": {"b": 1999}}, "19.99 USD"),
        ("amount: sum, currency: args.in", {"sum": 0.1, "in": "eur"}, "0.1 EUR"),
        ("amount: sum", {"sum": 5}, None),
        ("amount: sum, currency: USD", {"sum": True}, None),
        ("amount: sum, currency: USD", {"sum": "5 EUR"}, None),
        ("amount: sum, currency: USD", {}, None),
    ],
)
def test_an_amount_is_read_or_else_goes_to_a_person(agent, declared, args, amount):
    set_policy(f"tools: {{pay: {{{declared}}}}}")
    agent.propose("pay", args)
    request = pending(agent.task)
    assert request.subject["amount"] == amount
    assert ("amount is unknown" in " ".join(request.reasons)) == (amount is None)


def test_a_limit_by_pattern_counts_outside_tools_together(agent):
    set_policy(POLICY + "limits: [{name: pace, tool: 'get_*', calls: 2, per: hour, over: wait}]")
    assert [agent.make(f"get_{name}") for name in "abc"] == ["made", "made", "held"]


def test_an_unclaimed_go_ahead_expires(agent):
    agent.propose()
    advance(3590)
    nudge(agent.task)
    assert agent.look()["status"] == "ready"
    advance(11)
    assert "it is expired" in detail(agent.claim(), 409)


def test_a_claimed_call_that_is_never_reported_is_an_unknown_outcome(agent, cast):
    agent.propose(claimant="me")
    advance(PAST_SETTLING)
    assert (agent.look()["status"], pending(agent.task).kind) == ("unknown", "outcome")
    detail(agent.claim(claimant="me"), 409)
    assert agent.report(result="late").json()["status"] == "unknown"
    decide(cast.operator, agent.task, "happened")
    assert (agent.look()["status"], agent.look()["result"]) == ("succeeded", "late")


def test_an_idempotent_call_is_offered_again_under_its_key(agent):
    first = agent.propose("ping", claimant="me")["go_ahead"]
    for seconds in (301, 2):
        advance(seconds)
        agent.look()
    second = agent.claim().json()["go_ahead"]
    assert (second["attempt"], second["idempotency_key"]) == (2, first["idempotency_key"])
    for seconds in (301, 3, 3601):
        advance(seconds)
        agent.look()
    assert agent.look()["status"] == "unknown"


@pytest.mark.parametrize(
    ("tool", "report", "status"),
    [
        ("refund", {"error": "timed out"}, "unknown"),
        ("refund", {"error": "no such order", "not_done": True}, "failed"),
        ("get_order", {"error": "timed out"}, "failed"),
    ],
)
def test_only_a_refusal_says_that_nothing_happened(agent, tool, report, status):
    agent.propose(tool, claimant="me")
    assert agent.report(**report).json()["status"] == agent.look()["status"] == status
    assert report["error"] in agent.look()["detail"]


def test_a_report_needs_a_claim_and_cannot_be_changed(agent):
    agent.propose()
    detail(agent.report(result=1), 409)
    agent.claim()
    detail(agent.report(result=1, error="both"), 422)
    assert [agent.report(result=n).json()["result"] for n in (1, 2)] == [1, 1]
    detail(agent.report(error="after all"), 409)


@pytest.mark.parametrize("wish", [actions.cancel, actions.pause])
def test_a_claimed_call_is_heard_out_after_a_cancel_or_a_pause(agent, cast, wish):
    agent.propose(claimant="me")
    wish(cast.operator, agent.task.pk)
    assert agent.look()["status"] == "running"
    assert agent.report(result="r-1").json()["result"] == "r-1"


def test_only_its_proposer_claims_a_call(agent, api):
    path = f"/calls/{agent.propose()['id']}"
    detail(api.maker.post(f"{path}/claim", {}), 403)
    detail(api.reviewer.post("/calls", {"tool": "refund"}), 403)
    mine = api.maker.post("/calls", {"tool": "refund"}).json()
    detail(api.agent.get(f"/calls/{mine['id']}"), 404)


def test_the_servers_own_tools_and_workflows_are_not_for_outside_calls(agent):
    Desk()
    assert "its own tool" in detail(agent.api.post("/calls", {"tool": "transfer"}), 422)
    assert "A name is" in detail(agent.api.post("/calls", {"tool": "a b"}), 422)
    direct = {"workflow": "mcp", "input": {"tool": "transfer", "args": {}}}
    assert "through /mcp" in detail(agent.api.post("/tasks", direct), 422)


def test_loops_are_seen_across_a_conversation(agent):
    made = [agent.make(tool, result=n) for n, tool in enumerate(["ping", "get_a"] * 3)]
    assert made == ["made"] * 4 + ["denied", "made"]
    assert agent.propose("ping", {}, conversation="ticket-2")["status"] == "ready"
    assert [agent.make("get_b", result="same") for _ in range(3)] == ["made", "made", "denied"]
    advance(61)
    assert agent.make("get_b") == "made"


def test_a_loop_stays_denied_however_many_calls_have_been_denied(agent, monkeypatch):
    monkeypatch.setattr(loops, "MAX_CYCLE_CALLS", 1)
    made = [agent.make("get_b", result="same") for _ in range(6)]
    assert made == ["made"] * 2 + ["denied"] * 4


def test_an_allowed_call_builds_no_query(agent, django_assert_num_queries):
    """Each would add a twentieth to the call's time."""
    agent.make("refund", order="A-1", amount=5)
    proposal = {"tool": "refund", "args": SMALL | {"order": "A-2"}, "conversation": "ticket-1"}
    with django_assert_num_queries(0):
        call = agent.api.post("/calls", proposal | {"claimant": "me"}).json()
        reported = agent.api.post(f"/calls/{call['id']}/report", {"result": "r-2"}).json()
    assert reported["status"] == "succeeded"


def test_what_the_policy_redacts_stays_out_of_the_trail(agent):
    agent.propose(args=SMALL | {"card": "4111111111111111"}, claimant="me")
    agent.report(result="charged 4111111111111111")
    assert Event.objects.filter(action="task.completed").exists()
    assert "4111" + "1" * 8 not in str(list(Event.objects.values_list("body", "search")))


def test_the_console_shows_a_call_with_its_conversation_and_can_edit_it(agent, cast, client):
    agent.make("get_order", number="A-1")
    agent.propose(args=LARGE, conversation="ticket-1")
    client.force_login(cast.reviewer.user)
    request = Approval.objects.get()
    page = client.get(f"/approvals/{request.pk}/").text
    assert "Get order: number A-1" in page
    edit = {"decision": "edit", "digest": request.digest, "args.amount": "30.5"}
    client.post(f"/approvals/{request.pk}/", edit)
    assert agent.look()["args"] == {"order": "A-1", "amount": 30.5}
    assert client.get("/tasks/", {"conversation": "ticket-1"}).context["total"] == 2
    assert "Refund {amount} for {order}" in client.get("/controls/policy/").text
