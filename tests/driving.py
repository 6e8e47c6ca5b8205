"""Drives the engine from inside a test: one look at a time, under a clock that the test moves."""

import threading
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import partial
from textwrap import dedent

from django.db import connection, transaction

from agentops import Money, Permanent, Retry, Run, current_step, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.db import statements
from agentops.engine import approval_expiry, decisions
from agentops.engine.batches import dispatch
from agentops.engine.worker import run_task
from agentops.guards import held_tasks
from agentops.guards.policy import rechecks, versions
from agentops.tasks import heartbeats
from agentops.tasks.models import Heartbeat, Task, lock_task
from agentops.tasks.queue import wake
from agentops.tasks.submit import submit
from agentops.testing import database
from approvals.models import Approval
from audit import trail
from audit.actors import SERVER
from audit.models import Event
from audit.now import Now, now
from tests.waiting import until

AT_ONCE = Retry(attempts=3, delay=0)
PAST_THE_LEASE = 16
PAST_SETTLING = 61
# By itself the clock crawls: a stalled test misses no timer, and rows still sort by their age.
CLOCK_SLOWDOWN = 50
_clock = {}


def set_clock(seconds_ahead):
    """Ahead of the real time."""
    _clock.update(set_at=datetime.now(UTC), ahead=0)
    advance(seconds_ahead)


def advance(seconds):
    _clock["ahead"] += seconds
    set_at = f"timestamptz '{_clock['set_at']}'"
    crawling = f"{set_at} + (clock_timestamp() - {set_at}) / {CLOCK_SLOWDOWN}"
    with connection.cursor() as cursor:
        cursor.execute(database.clock_statement(_clock["ahead"], of=crawling))


def start(flow, by=THE_SERVER, on_behalf_of=None, **input):
    return submit(by, flow.name, input, on_behalf_of=on_behalf_of)


def start_calling(called, by=THE_SERVER, **arguments):
    """A task that makes this one call."""
    return start(workflow(name=f"call_{called.name}")(lambda run: called(**arguments)), by)


def tick():
    """The jobs of the clock that wake tasks."""
    approval_expiry.remind_and_expire()
    held_tasks.wake_held_tasks()
    rechecks.wake_next()
    dispatch.start_due_lines()


def set_policy(source):
    return versions.apply(SERVER, dedent(source))


def run(task):
    """Look at the task as a worker would, for as long as it is due. Returns it as it stands."""
    tick()
    run_task(task.pk)
    while Task.objects.filter(pk=task.pk, wake_at__lte=Now(), lease_expires_at=None).exists():
        run_task(task.pk)
    return fresh(task)


def run_all(task=None):
    """The same for every task."""
    due = Task.objects.filter(wake_at__lte=Now(), lease_expires_at=None).order_by("wake_at")
    while first := due.first() or tick() or due.first():
        run_task(first.pk)
    return task and fresh(task)


def run_through_timers(task):
    """The same, moving the clock to each timer until there is none left."""
    run_all()
    timers = Task.objects.filter(lease_expires_at=None).exclude(waiting_for="code")
    while timer := timers.exclude(wake_at=None).order_by("wake_at").first():
        advance(max((timer.wake_at - now()).total_seconds(), 0))
        run_all()
    return fresh(task)


def run_to_timeout(task):
    """Run a task whose tool has a short timeout. A slow moment may keep an attempt from calling."""
    run(task)
    while task.steps.filter(error_kind="NotCalled", status="pending").exists():
        advance(10)
        run(task)
    return fresh(task)


def around_statements(monkeypatch, wrapper):
    """Have `wrapper(database, statement, send)` run each prepared statement, checkpoints too."""
    first_row = statements.Connection.first_row

    def wrapped(database, statement, parameter):
        return wrapper(database, statement, partial(first_row, database, statement, parameter))

    monkeypatch.setattr(statements, "_unread", threading.Semaphore(0))
    monkeypatch.setattr(statements.Connection, "first_row", wrapped)


def send_statements_twice(monkeypatch, *repeated):
    """As after a reply that was lost."""

    def send_twice(database, statement, send):
        if statement in repeated:
            send()
        return send()

    around_statements(monkeypatch, send_twice)


def usd(amount):
    return Money(amount, "USD")


def fresh(task):
    return Task.objects.get(pk=task.pk)


def nudge(task):
    """Run it after a wake-up that has no cause."""
    with transaction.atomic():
        wake(lock_task(task.pk))
    return run(task)


def pending(task):
    return Approval.objects.get(task=task.pk, status="pending")


def decide(caller, task, choice="approve", **details):
    approval = pending(task)
    return decisions.decide(caller, approval, choice, digest=approval.digest, **details)


def event_names(task):
    return list(Event.objects.filter(task=task.pk).order_by("id").values_list("action", flat=True))


def in_thread(fn, *args, **kwargs):
    future = Future()

    def target():
        try:
            future.set_result(fn(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)
        finally:
            connection.close()

    threading.Thread(target=target, daemon=True).start()
    return future


def until_blocked(count=1):
    """Wait until that many connections are waiting for a lock."""

    def blocked():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(DISTINCT pid) FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()[0] >= count

    until(blocked)


class Pause:
    """Stops the first caller until the test lets it go on."""

    def __init__(self):
        self.reached, self.ended = threading.Event(), threading.Event()

    def __call__(self):
        if not self.reached.is_set():
            self.reached.set()
            assert self.ended.wait(60)

    def holding(self, task):
        """Run the task in another thread as far as this pause."""
        future = in_thread(run_task, task.pk)
        assert self.reached.wait(60)
        return future

    def end(self):
        self.ended.set()


class Desk:
    """A reviewed payment, with the bank's own record of it."""

    def __init__(self, then=lambda: None, **options):
        self.paid, self.keys = [], []

        @tool(amount="amount", summary="Pay {amount} to {to}", **options)
        def transfer(to: str, amount: Money) -> str:
            self.paid.append(to)
            self.keys.append(current_step().idempotency_key)
            then()
            return f"receipt-{len(self.paid)}"

        @workflow
        def pay(run: Run, to: str = "acme", amount: Money = Money("90", "USD")) -> str:  # noqa: B008
            return transfer(to, amount)

        self.transfer, self.pay = transfer, pay


class Shop:
    """Effects that need no review and can be undone, with the world's own log of them."""

    def __init__(self, then=lambda item: None, on_undo=lambda item: None, **options):
        self.log, self.keys = [], []

        @tool(summary="Buy {item}", **{"category": "internal"} | options)
        def buy(item: str) -> str:
            if item == "unsold":
                raise Permanent("not for sale")
            self._note(item)
            then(item)
            return f"receipt for {item}"

        @buy.compensate
        def give_back(receipt: str, item: str) -> None:
            assert receipt == f"receipt for {item}"
            on_undo(item)
            self._note(f"-{item}")

        @workflow
        def shop(run: Run, items: str) -> list[str | None]:
            return [run.commit() if item == "commit" else buy(item) for item in items.split()]

        self.buy, self.give_back, self.shop = buy, give_back, shop

    def _note(self, line):
        self.log.append(line)
        self.keys.append(current_step().idempotency_key)


def begin(body, by=THE_SERVER, **options):
    """A task of a workflow that takes only its run."""
    return start(workflow(**{"name": "flow"} | options)(body), by)


def summaries(task, part):
    return [each["summary"] for each in fresh(task).report[part]]


def raising(*errors):
    """A function that raises each of these in turn, and then stops raising."""
    left = list(errors)

    def fail(item=None):
        if left:
            raise left.pop(0)

    return fail


def beating():
    """As if a worker and a clock were running."""
    for part in ("worker", "clock"):
        standing = {"part": part, "expires_at": Now() + heartbeats.ALIVE_FOR}
        Heartbeat.objects.update_or_create(name=part, defaults=standing)


def add_events(how_many):
    with transaction.atomic():
        for _ in range(how_many):
            trail.append("test.noted", SERVER, {})
