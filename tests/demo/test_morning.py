"""The busy morning, on the real engine under the test's clock."""

from collections import Counter
from decimal import Decimal
from importlib import import_module

import pytest

from agentops import Money
from agentops.accounts import users
from agentops.accounts.available_checkers import who_can_decide
from agentops.accounts.callers import THE_SERVER
from agentops.accounts.models import User
from agentops.demo import morning, people, seed
from agentops.demo.morning import Morning
from agentops.engine.decisions import decide
from agentops.guards import breakers, change_requests, kill_switch
from agentops.guards.policy import versions
from agentops.tasks import actions
from agentops.tasks.models import Task, Trait
from agentops.tasks.submit import submit
from approvals.models import Approval, Decision
from tests.office import MODEL

MAX_ROUNDS = 100
LEFT_WAITING = {"call": 4, "batch": 1, "question": 1, "outcome": 1, "escalation": 1, "change": 1}
DAY = 24 * 3600


@pytest.fixture
def model():
    return ""


@pytest.fixture(autouse=True)
def _installed(engine, demo, model, monkeypatch):
    monkeypatch.setenv("AGENTOPS_MODEL", model)
    import_module("agentops.demo.assistant")
    seed.install()
    engine.work()


def play(engine, until=lambda: False):
    """Play as one start of the demo would, to the end or until it is stopped."""
    played = Morning()
    for _ in range(MAX_ROUNDS):
        if played.play_round():
            return
        engine.advance(1)
        if until():
            return
    pytest.fail("The morning did not end.")


def task(key):
    return Task.objects.get(idempotency_key=f"demo-{key}")


def pending(key=None):
    requests = Approval.objects.filter(status="pending")
    if key:
        return requests.filter(task__in=Task.objects.filter(idempotency_key=f"demo-{key}"))
    return requests


def waiting_kinds():
    return Counter(pending().values_list("kind", flat=True))


def choose(name, request, choice="approve", **more):
    return decide(people.acting_as(name), request, choice, digest=request.digest, **more)


def paid_to(bank, payee):
    return [
        (str(each.amount), each.is_recalled) for each in bank.transfers() if each.payee == payee
    ]


def test_the_morning_has_each_outcome_and_leaves_each_kind_of_request(engine, demo):
    # The demo is stopped and started again after every round.
    for _ in range(MAX_ROUNDS):
        if Morning().play_round():
            break
        engine.advance(1)
    main, reserve = demo.bank.main, demo.bank.reserve
    assert 25 <= Task.objects.count() <= 40
    assert waiting_kinds() == LEFT_WAITING

    assert task("INV-2008").state == "completed"
    assert Trait.RETRIED in task("INV-2008").traits
    assert paid_to(main, "tidewater-fuel") == [("433.10", False), ("91.80", False)]
    assert paid_to(main, "juniper-labs") == [("405.00", False)]

    assert Trait.FELL_BACK in task("INV-2011").traits
    assert [each.payee for each in reserve.transfers()] == ["kestrel-marine", "osprey-imports"]
    assert task("statement").result[1]["receipt"] == "RS-00002"

    for key, choice, payee in [
        ("INV-2007", "reject", "falcon-media"),
        ("INV-2006", "recall", "quarry-stone"),
    ]:
        assert Decision.objects.filter(approval__task=task(key).pk).last().choice == choice
        assert task(key).state == "failed"
        assert paid_to(main, payee) == []

    assert task("INV-2013").state == "rolled_back"
    assert paid_to(main, "maple-furniture") == [("340.00", True)]
    assert pending("INV-2014").get().kind == "escalation"
    assert paid_to(main, "granite-security") == [("390.00", False)]

    assert paid_to(main, "northgate-steel") == [("2380.00", False)]
    assert pending("INV-2005").get().args["to"] == "n0rthgate-steel"
    assert paid_to(main, "pine-hosting") == [("228.00", False)]
    assert paid_to(main, "willow-florists") == [("150.00", False)]
    assert task("conversation").result.endswith("I have emailed the supplier.")
    assert [task(key).turn_number for key in ("look-up", "conversation")] == [1, 2]
    assert paid_to(main, "birch-stationery") == [("146.20", False)]
    assert task("month-end").progress_reports.latest("pk").text.startswith("Listed 30 invoices")


def test_the_morning_leaves_a_visitor_room_and_time(engine, demo):
    play(engine)
    assert not breakers.open_breakers().exists()
    assert sum(map(Decimal, demo.spent())) < 10_000
    visit = engine.run(demo.desk.send_payment, to="alder-office", amount=Money("99.00", "USD"))
    assert visit.state == "completed"
    engine.advance(60 * DAY)
    assert waiting_kinds() == LEFT_WAITING


def test_a_morning_that_is_over_does_nothing_more(engine, demo):
    play(engine)
    choose("demo-operator", pending().get(kind="change"), "reject", comment="Not yet.")

    def counts():
        return [model.objects.count() for model in (Task, Approval, Decision, User)]

    before, ledger = counts(), demo.bank.main.transfers()
    seed.install()
    assert Morning().play_round()
    engine.advance(120)
    assert counts() == before
    assert demo.bank.main.transfers() == ledger


def test_make_trouble_and_the_morning_leave_each_other_alone(engine, demo):
    for service in ("bank", "reserve-bank", "mail"):
        demo.make(service, "down")
    play(engine)
    assert waiting_kinds() == LEFT_WAITING
    assert task("INV-2001").state == "completed"
    assert task("INV-2001").degraded == []
    assert demo.troubles.current("bank", "meadow-catering") == "down"


def test_a_visitors_own_task_is_not_decided(engine):
    maker = people.acting_as(people.MAKER)
    payment = {"to": "alder-office", "amount": {"amount": "184.50", "currency": "USD"}}
    own = submit(maker, "send_payment", payment)
    play(engine)
    assert pending().filter(task=own.pk).exists()
    assert not Decision.objects.filter(approval__task=own.pk).exists()


def test_a_request_that_a_visitor_has_rejected_stays_rejected(engine, demo):
    play(engine, until=pending("INV-2004").exists)
    choose(people.TREASURY, pending("INV-2004").get(), "reject", comment="Mine.")
    play(engine)
    assert paid_to(demo.bank.main, "northgate-steel") == []
    assert waiting_kinds() == LEFT_WAITING


def test_a_request_on_which_a_visitor_has_voted_is_left_to_them(engine):
    play(engine, until=pending("INV-2006").exists)
    choose(people.SECOND_CHECKER, pending("INV-2006").get())
    play(engine)
    assert pending("INV-2006").get().decisions.count() == 1


def test_a_restart_does_not_approve_the_wire_that_a_visitor_has_reopened(engine, demo):
    play(engine)
    choose("demo-operator", pending("INV-2012").get(), "did_not_happen")
    engine.advance(60)
    play(engine)
    assert pending("INV-2012").get().kind == "call"
    assert len(paid_to(demo.bank.reserve, "osprey-imports")) == 1

    # The second wire gets its answer, so this way too comes to an end.
    choose(people.TREASURY, pending("INV-2012").get())
    engine.advance(60)
    assert pending("INV-2012").get().tool == "send_email"


def test_a_stop_between_an_approval_and_its_recall_pays_nothing(engine, demo, monkeypatch):
    def stop_at_the_recall(caller, request, choice, **more):
        if choice == "recall":
            raise KeyboardInterrupt
        return decide(caller, request, choice, **more)

    with monkeypatch.context() as patch:
        patch.setattr(morning, "decide", stop_at_the_recall)
        with pytest.raises(KeyboardInterrupt):
            play(engine)
    engine.advance(600)
    play(engine)
    assert task("INV-2006").state == "failed"
    assert paid_to(demo.bank.main, "quarry-stone") == []


def test_a_paused_task_and_a_deactivated_user_do_not_hold_the_morning_up(engine):
    play(engine, until=pending("INV-2008").exists)
    actions.pause(THE_SERVER, task("INV-2008").pk)
    users.change(THE_SERVER, people.TREASURY, active=False)
    play(engine)
    assert pending().filter(kind="change").exists()
    assert not Decision.objects.filter(checker__username=people.TREASURY).exists()


@pytest.mark.parametrize("model", [MODEL])
def test_a_real_model_is_not_asked(provider, engine):
    play(engine)
    assert not Task.objects.filter(workflow="payments_desk").exists()
    assert waiting_kinds() == LEFT_WAITING


def test_single_person_mode_changes_no_policy_and_repeats_no_task(engine, settings):
    settings.AGENTOPS_SINGLE_PERSON = True
    policy = versions.current()
    play(engine)
    assert versions.current() == policy
    tasks = Task.objects.count()
    settings.AGENTOPS_SINGLE_PERSON = False
    play(engine)
    assert Task.objects.count() == tasks


@pytest.mark.parametrize(
    "editors", [[people.FINANCE], [people.TREASURY], [people.FINANCE, people.SECOND_CHECKER]]
)
def test_an_edited_payment_with_two_stages_can_be_finished(engine, demo, editors):
    for number, editor in enumerate(editors):
        if editor == people.TREASURY:
            choose(people.FINANCE, pending(2).get())
        amount = {"amount": f"1800{number}.00", "currency": "USD"}
        choose(editor, pending(2).get(), "edit", args={"amount": amount})
        engine.work()
    # Two stages, and then the email.
    for _ in range(3):
        request = pending(2).get()
        choose(who_can_decide(request)[-1], request)
        engine.advance(61)
    assert task(2).state == "completed"
    assert paid_to(demo.bank.main, "ridge-freight") == [(amount["amount"], False)]


def test_a_second_operator_approves_a_release():
    operator = people.acting_as("demo-operator")
    kill_switch.trip(operator, "A drill")
    choose("demo-operator-2", change_requests.request_release(operator, "It is over"))
    assert kill_switch.current() is None


def test_the_policy_of_an_earlier_demo_is_replaced_but_a_visitors_is_kept():
    ours = versions.current().source
    versions.apply(seed.DEMO_ACTOR, "rules: []\n")
    seed.install()
    assert versions.current().source == ours
    versions.apply(people.acting_as("demo-operator").actor, "rules: []\n")
    seed.install()
    assert versions.current().source == "rules: []\n"


def test_uninstalling_closes_every_user_and_drops_the_changed_policy(engine):
    play(engine)
    choose("demo-operator", pending().get(kind="change"))
    assert "250 USD" in versions.current().source
    seed.uninstall()
    assert not User.objects.filter(is_active=True).exists()
    assert versions.current().source == versions.DEFAULT_SOURCE
