import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from agentops import Permanent, Retry, Transient, tool
from agentops.engine import decisions
from agentops.exceptions import Conflict
from agentops.guards.models import Use
from agentops.tasks.queue import wake_all
from audit.models import Event
from tests.driving import (
    Desk,
    Pause,
    advance,
    decide,
    pending,
    raising,
    run,
    set_policy,
    start,
    start_calling,
    usd,
)

pytestmark = pytest.mark.usefixtures("db")
POLICY = """
    rules:
      - {name: small, match: {amount_at_most: 50 USD}, then: allow}
      - {name: usual, match: {amount_over: 50 USD}, then: review, stages: {count: 2}}
      - {name: closed, match: {when: 'args.to == "closed"'}, then: deny}
    limits: [{name: daily, amount: 5000 USD, per: day}]
"""


def edit(caller, task, **args):
    return decide(caller, task, "edit", args=args)


def money(amount):
    return {"amount": amount, "currency": "USD"}


def test_an_edit_upward_clears_the_votes_and_passes_the_gate_again(cast):
    set_policy(POLICY)
    task = run(start(Desk().pay))
    shown = decide(cast.reviewer, task)
    edited = edit(cast.second_reviewer, task, amount=money("9000"))
    assert (edited.pk, edited.status, edited.voters) == (shown.pk, "pending", [])
    assert (edited.summary, 'limit "daily"' in edited.reasons[-1]) == (
        "Pay 9,000 USD to acme",
        True,
    )
    with pytest.raises(Conflict, match="not the one"):
        decisions.decide(cast.maker, shown, "approve", digest=shown.digest)
    assert pending(run(task)).digest == edited.digest
    body = Event.objects.get(action="approval.edited").body
    assert [each["input"]["amount"]["amount"] for each in (body["before"], body)] == ["90", "9000"]


def test_an_edit_downward_still_needs_an_approval_which_its_editor_cannot_give(cast):
    set_policy(POLICY)
    desk = Desk()
    task = run(start(desk.pay))
    edit(cast.reviewer, task, to="north", amount=money("40"))
    assert (run(task).waiting_for, desk.paid) == ("approval", [])
    with pytest.raises(PermissionDenied, match="maker"):
        decide(cast.reviewer, task)
    decide(cast.second_reviewer, task)
    assert (run(task).state, desk.paid) == ("completed", ["north"])
    assert Use.objects.get().amount == 40


def test_the_editor_of_a_message_may_approve_it_but_the_edit_is_no_vote(cast):
    sent = []
    task = run(start_calling(tool(name="send")(lambda text: sent.append(text)), text="helo"))
    edit(cast.reviewer, task, text="hello")
    assert (run(task).waiting_for, sent) == ("approval", [])
    decide(cast.reviewer, task)
    assert (run(task).state, sent) == ("completed", ["hello"])


def test_editing_a_call_back_brings_no_vote_back(cast):
    task = run(start_calling(tool(name="send")(lambda text: None), text="a"))
    digests = [edit(cast.reviewer, task, text=text).digest for text in "baba"]
    assert len(set(digests)) == 4


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"amount": money("NaN")}, "amount"),
        ({"too": "x"}, "Did you mean 'to'"),
        ({"to": "acme"}, "changes no argument"),
        ({"to": "closed"}, "would be denied"),
    ],
)
def test_a_bad_edit_leaves_the_request_and_its_votes(cast, args, cause):
    set_policy(POLICY)
    task = run(start(Desk().pay))
    before = decide(cast.reviewer, task)
    with pytest.raises(ValidationError, match=cause):
        edit(cast.second_reviewer, task, **args)
    after = pending(task)
    assert (after.digest, after.makers, after.decisions.count()) == (before.digest, [], 1)


def test_an_edit_that_lands_while_a_worker_holds_the_old_call_is_what_runs(cast):
    pause, checked = Pause(), []
    desk = Desk()
    task = run(start(desk.pay))
    desk.transfer.check(lambda to: [checked.append(to), pause(), True][2])
    wake_all("approval")
    worker = pause.holding(task)
    edit(cast.reviewer, task, to="north")
    decide(cast.second_reviewer, task)
    pause.end()
    worker.result()
    assert (run(task).state, desk.paid, checked) == ("completed", ["north"], ["acme", "north"])


def test_a_fallback_takes_the_edit_and_its_editor_along(cast):
    spare = tool(name="spare", category="internal")(lambda to, amount: to)
    task = run(start(Desk(raising(Permanent()), fallback=[spare]).pay))
    edit(cast.reviewer, task, to="north")
    decide(cast.second_reviewer, task)
    with pytest.raises(PermissionDenied, match="maker"):
        decide(cast.reviewer, run(task))
    decide(cast.second_reviewer, task)
    assert run(task).result == "north"


def test_an_edit_gives_up_the_object_that_the_call_had_claimed(cast):
    desk = Desk(unique="to")
    task = run(start(desk.pay))
    edit(cast.reviewer, task, to="north")
    decide(cast.second_reviewer, task)
    run(task)
    assert run(start(desk.pay, to="north")).result == "receipt-1"
    assert run(start(desk.pay)).waiting_for == "approval"


@pytest.mark.parametrize("error", [Transient(), TimeoutError()], ids=repr)
def test_a_call_that_has_been_tried_is_edited_only_if_nothing_happened(cast, error):
    desk = Desk(raising(error), effect="idempotent", category="internal", retry=Retry(delay=5))
    task = run(start(desk.pay))
    set_policy("rules: [{name: r, match: {}, then: review}]")
    advance(10)
    if isinstance(error, TimeoutError):
        with pytest.raises(Conflict, match="may have happened"):
            edit(cast.reviewer, run(task), to="north")
        return
    decide(cast.reviewer, run(task), "edit", args={"amount": money("5")})
    decide(cast.second_reviewer, task)
    assert (run(task).state, len(set(desk.keys))) == ("completed", 2)
    assert list(Use.objects.exclude(outcome="freed").values_list("amount", flat=True)) == [
        usd(5).amount
    ]


def test_arguments_that_a_tool_takes_by_any_name_keep_their_values(cast):
    task = run(start_calling(tool(name="update")(lambda **fields: None), name="a", dry_run=True))
    assert edit(cast.reviewer, task, name="b").subject["args"] == {"name": "b", "dry_run": True}


def test_neither_the_old_secret_nor_the_new_reaches_the_trail(cast):
    task = run(
        start_calling(tool(name="charge", redact=["card"])(lambda card: None), card="old-card")
    )
    decide(cast.reviewer, task, "edit", args={"card": "new-card"}, comment="old-card to new-card")
    decide(cast.reviewer, run(task), comment="not old-card, but new-card")
    assert run(task).state == "completed"
    assert not Event.objects.filter(search__contains="-card")
