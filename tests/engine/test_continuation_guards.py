"""Maker-checker, masking, access to files and the guards all outlast `run.continue_as_new`."""

from uuid import uuid4

import pytest
from django.core.exceptions import PermissionDenied

from agentops import File, Run, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine import continuation
from agentops.files.models import Supply
from agentops.guards import breakers
from agentops.tasks import actions, pruning, sent_events
from agentops.tasks.models import Task
from tests.audit.conftest import whole_trail
from tests.driving import (
    Shop,
    advance,
    begin,
    decide,
    event_names,
    fresh,
    run,
    run_all,
    run_through_timers,
    set_policy,
    start,
    usd,
)
from tests.engine.chains import in_two_tasks, latest, send

pytestmark = pytest.mark.usefixtures("db")
DAY = 86400


def test_whoever_gave_an_earlier_task_a_value_cannot_approve(cast, desk):
    flow = in_two_tasks(lambda run: run.wait_for("payee"), lambda run: desk.pay(run))
    task = start(flow, cast.agent)
    sent_events.send(cast.maker, task.pk, "payee", "north")
    last = latest(run_all(task))
    with pytest.raises(PermissionDenied):
        decide(cast.maker, last)
    decide(cast.reviewer, last)
    assert run(last).state == "completed"


def test_nor_can_whoever_edited_and_approved_a_call_alone(cast, desk):
    @tool
    def register(payee: str) -> str:
        return payee

    @workflow
    def flow(run: Run, number: int = 1, payee: str = ""):
        if number < 3:
            run.continue_as_new(number=number + 1, payee=payee or register("north"))
        return desk.transfer(payee, usd("90"))

    task = run(start(flow, cast.agent))
    decide(cast.reviewer, task, "edit", args={"payee": "south"})
    if run(task).waiting_for == "approval":
        decide(cast.reviewer, task)
    last = latest(run_all(task))
    assert last.input["payee"] == "south"
    with pytest.raises(PermissionDenied):
        decide(cast.reviewer, last)
    decide(cast.second_reviewer, last)


def signing_in():
    @tool(effect="read", redact=["token"])
    def sign_in() -> dict:
        return {"token": f"secret-{uuid4()}"}

    @tool(category="internal")
    def post(header: str) -> None: ...

    return sign_in, post


@pytest.mark.parametrize("most", [1000, 1])
def test_a_secret_stays_masked_under_another_name_after_its_task_is_pruned(monkeypatch, most):
    monkeypatch.setattr(continuation, "MAX_SECRETS", most)
    sign_in, post = signing_in()

    @workflow
    def flow(run: Run, header: str = "", number: int = 1):
        if number < 3:
            header = header or f"Bearer {sign_in()['token']}"
            sign_in()
            run.continue_as_new(header=header, number=number + 1)
        run.sleep(9 * DAY)
        post(header)

    task = run_all(start(flow))
    advance(8 * DAY)
    pruning.prune()
    assert (fresh(task).continued_as.known_secrets, fresh(task).continued_as.inherited) == ([], {})
    last = run_through_timers(latest(task))
    assert (last.state, len(last.known_secrets)) == ("completed", min(most, 3))
    assert last.input["header"].removeprefix("Bearer ") not in whole_trail()


def test_a_child_that_was_taken_over_still_masks_its_parents_secrets():
    sign_in, post = signing_in()
    child = workflow(name="child")(lambda run, header: [run.sleep(60), post(header)])
    flow = in_two_tasks(lambda run: run.spawn(child, {"header": sign_in()["token"]}).id)
    child_task = latest(run_through_timers(start(flow))).children.get()
    assert child_task.state == "completed"
    assert child_task.input["header"] not in whole_trail()


def test_a_file_in_the_input_is_the_new_tasks_too():
    @workflow
    def flow(run: Run, file: File | None = None, number: int = 1):
        if number < 3:
            run.continue_as_new(file=file or File("a.txt", b"kept"), number=number + 1)
        return file.read().decode()

    last = latest(run_all(start(flow)))
    assert last.result == "kept"
    assert Supply.objects.filter(task=last).exists()


def test_naming_someone_elses_file_gives_no_access_to_it(cast):
    theirs = run(begin(lambda run: File("a.txt", b"theirs"), cast.maker, name="make"))
    task = run_all(start(in_two_tasks(lambda run: theirs.result), cast.agent))
    assert task.continued_as.input["kept"]["sha256"]
    assert list(Supply.objects.values_list("task", flat=True)) == [theirs.pk]


def test_the_loop_guard_counts_the_writes_of_earlier_tasks():
    shop = Shop()
    task = begin(lambda run: [shop.buy("a"), run.sleep(60), run.continue_as_new()])
    assert "LoopDetected" in latest(run_through_timers(task)).error
    assert shop.log == ["a", "a"]


def test_a_limit_counts_the_whole_chain():
    set_policy("limits: [{name: few, tool: buy, calls: 2, per: day, over: deny}]")
    shop = Shop(loop_allowed=True)
    task = run_all(begin(lambda run: [shop.buy("a"), run.continue_as_new()]))
    assert "Denied" in latest(task).error
    assert shop.log == ["a", "a"]


def test_a_workflow_that_always_fails_after_continuing_opens_its_breaker():
    set_policy("breakers: {failures: 2}")
    shop = Shop()
    flow = in_two_tasks(second=lambda run: shop.buy("unsold"))
    run_all(start(flow)), run_all(start(flow))
    assert breakers.open_breakers().get().name == "flow"


@pytest.fixture
def _three_without_waiting(monkeypatch):
    monkeypatch.setattr(continuation, "MAX_TASKS_WITHOUT_WAITING", 3)


@pytest.mark.usefixtures("_three_without_waiting")
@pytest.mark.parametrize("work", [lambda run: None, lambda run: run.sleep(0)])
def test_a_chain_that_never_waits_is_paused_until_someone_resumes_it(work):
    task = run_all(begin(lambda run: [work(run), run.continue_as_new()]))
    assert (latest(task).waiting_for, Task.objects.count()) == ("pause", 4)
    assert "without waiting" in latest(task).pause
    assert "task.paused" in event_names(latest(task))
    actions.resume(THE_SERVER, task.pk)
    run_all()
    assert (latest(task).waiting_for, Task.objects.count()) == ("pause", 7)


@pytest.mark.usefixtures("_three_without_waiting")
@pytest.mark.parametrize("wait", [lambda run: run.sleep(60), lambda run: run.wait_for("letter")])
def test_one_that_sleeps_or_takes_events_is_not(wait):
    task = begin(lambda run, n=0: n if n == 5 else [wait(run), run.continue_as_new(n=n + 1)])
    send(task, *"abcde")
    assert latest(run_through_timers(task)).result == 5


@pytest.mark.usefixtures("_three_without_waiting")
def test_spawning_and_continuing_in_turn_is_paused_too():
    @workflow
    def runaway(run: Run, left: int = 5, is_continued: bool = False):
        if not is_continued:
            run.continue_as_new(left=left, is_continued=True)
        if left:
            run.spawn(runaway, {"left": left - 1})

    run_all(start(runaway))
    assert Task.objects.get(waiting_for="pause").input["left"] == 3
