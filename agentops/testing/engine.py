"""What the `engine` fixture gives a test: `Engine`, and a `TaskUnderTest` for each task.

There is no worker and no clock process. `Engine.work` runs the tasks that are due in the test's
own thread, and `Engine.advance` moves the database's time from one timer to the next.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import pytest
from django.db.models import Min

from agentops.accounts import teams, users
from agentops.accounts.callers import THE_SERVER, Caller
from agentops.accounts.models import Role, User
from agentops.agents.definition import Agent
from agentops.agents.recorded_requests import WholeRequest, whole_request
from agentops.agents.stop_conditions import Price
from agentops.engine import approval_expiry, decisions
from agentops.engine.batches import decisions as batch_decisions
from agentops.engine.batches import dispatch
from agentops.engine.worker import run_task
from agentops.guards import held_tasks
from agentops.guards.policy import rechecks, versions
from agentops.sdk import files, registry
from agentops.sdk.durations import Duration, seconds
from agentops.sdk.signature import Signature
from agentops.sdk.tools import Tool
from agentops.sdk.values import UNTYPED, Codec, Json
from agentops.sdk.values.tags import has_tags
from agentops.sdk.workflows import Workflow
from agentops.sdk.yaml_reader import decode_utf8
from agentops.tasks import actions, call_descriptions, family, rerun, schedules, sent_events
from agentops.tasks.call_states import CallDescription
from agentops.tasks.files.store import DatabaseStore
from agentops.tasks.models import Batch, Line, State, Step, Task, WaitingFor
from agentops.tasks.submit import submit
from agentops.testing.database import set_clock
from agentops.testing.scripted_model import scripted
from agentops.web import action_rows, as_shown, call_warnings
from agentops.web.action_rows import ActionRow
from approvals.checkers import ballots
from approvals.deadline_clock import time_stopped
from approvals.models import Approval, Status, Tranche
from audit.actors import SERVER, Actor
from audit.now import Now, now
from audit.text import folded

# Nothing says when a breaker or a limit will let a task go, so `advance` checks on the way.
MAX_HOLD_CHECKS = 200


class Engine:
    """Runs workflows on the real engine.

    Each method returns once every task is final, or is waiting for time, people or events.
    A workflow is replayed from the top after each of its steps, and the test fails if a replay
    makes other calls than the first run did.
    """

    def __init__(self, monkeypatch: pytest.MonkeyPatch) -> None:
        self._monkeypatch = monkeypatch
        self._ahead = timedelta()
        # A deploy may strand these, which then fails no test.
        self._open_at_a_deploy: set[UUID] = set()
        self._faked: set[Tool[..., Any]] = set()
        monkeypatch.setattr(files, "store", DatabaseStore(reads_outside_tasks=True))

    def apply_policy(self, policy: str | Path) -> None:
        """Put a policy in force. A Path is a file, and a string is the YAML itself."""
        source = decode_utf8(policy.read_bytes()) if isinstance(policy, Path) else policy
        # An empty file is a mistake, but a test that passes "" means it.
        versions.apply(SERVER, versions.normalize_source("{}" if policy == "" else source))
        self.work()

    def fake(
        self,
        tool: Tool[..., Any],
        fn: Callable[..., Any] | None = None,
        *,
        returns: Any = None,
        raises: BaseException | list[BaseException] | None = None,
    ) -> list[dict[str, Any]]:
        """Replace the tool's function. Returns a list that collects the arguments of its calls.

        One error is raised every time; a list of them is raised in order, and then it works.
        """
        calls: list[dict[str, Any]] = []
        errors = list(raises) if isinstance(raises, list) else []

        def faked(**arguments: Any) -> Any:
            calls.append(arguments)
            if isinstance(raises, BaseException):
                raise raises
            if errors:
                raise errors.pop(0)
            return fn(**arguments) if fn else returns

        self._monkeypatch.setattr(tool, "fn", faked)
        if tool.host:
            # Its hooks are the host's code too, and here they are only declared.
            self._monkeypatch.setattr(tool, "host", "")
            self._monkeypatch.setattr(tool, "hooks", {})
        self._faked.add(tool)
        # A real compensation must not try to undo an effect that was only faked.
        if tool.compensation and tool.compensation not in self._faked:
            self.fake(tool.compensation)
        return calls

    def script(self, agent: Agent, *replies: str | Mapping[str, Mapping[str, Any]]) -> None:
        """Replace the agent's models. Each reply is text, or {tool name: arguments}."""
        for reply in replies:
            if not isinstance(reply, str | Mapping):
                raise TypeError(
                    f"A reply is text or {{tool: arguments}}; got {reply!r}. "
                    'Write a typed answer as {"final_answer": {"answer": value}}.'
                )
        model = scripted([UNTYPED.encode(reply) for reply in replies])
        for tool in agent.models:
            self._monkeypatch.setattr(tool, "model", model)
            # No table has a price for a script, and without one `max_cost` would stop the agent.
            self._monkeypatch.setattr(tool, "price", tool.price or Price(Decimal(0), Decimal(0)))

    def deploy(self, workflow: Workflow, fn: Callable[..., Any]) -> None:
        """Replace the workflow's function, and replay its open tasks.

        One whose calls now differ waits for `code`, and can be run again with its `rerun`.
        """
        changed = Workflow(fn, name=workflow.name)
        self._monkeypatch.setattr(workflow, "fn", changed.fn)
        self._monkeypatch.setattr(workflow, "signature", changed.signature)
        open_tasks = Task.objects.filter(workflow=workflow.name, finished_at=None)
        self._open_at_a_deploy.update(open_tasks.values_list("pk", flat=True))
        open_tasks.update(wake_at=Now(), code_version="")
        self.work()

    def run(self, workflow: Workflow, /, **input: Any) -> "TaskUnderTest":
        """Start a task with these arguments, and run it as far as it can go."""
        return self.submit(workflow, input)

    def submit(
        self,
        workflow: Workflow,
        input: Mapping[str, Any],
        *,
        metadata: Json = None,
        conversation: str = "",
    ) -> "TaskUnderTest":
        """Do the same as `run`, for a task with metadata or as a turn of a conversation."""
        given = workflow.signature.proposal(input)
        tagged = _tagged_arguments(workflow.signature, input)
        # A test's values may carry tags, as a parent's may. Input from outside may not, so these
        # are passed in a drafted task, whose input `submit` takes as it is. That also lets a test
        # start an internal workflow by itself.
        drafted = None
        if tagged or workflow.internal:
            drafted = Task(workflow=workflow.name, input=workflow.signature.input(given | tagged))
        task = submit(
            THE_SERVER,
            workflow.name,
            given,
            metadata=metadata,
            conversation=conversation,
            drafted=drafted,
        )
        self.work()
        return TaskUnderTest(self, task.pk)

    def tasks(self, workflow: Workflow) -> "list[TaskUnderTest]":
        """Return the workflow's tasks, the oldest first. The lines of batches are left out."""
        tasks = Task.objects.filter(workflow=workflow.name, line_number=None, dry_run_of=None)
        tasks = tasks.order_by("created_at")
        return [TaskUnderTest(self, id) for id in tasks.values_list("pk", flat=True)]

    def advance(self, duration: Duration, *, schedules: bool = False) -> None:
        """Move the clock, stopping at each timer on the way. With `schedules`, those fire too."""
        end = now() + timedelta(seconds=seconds(duration, "advance"))
        hold_interval = max((end - now()) / MAX_HOLD_CHECKS, timedelta(seconds=1))
        while (moment := now()) < end:
            stops = [end, *_next_timers(moment, hold_interval)]
            if schedules:
                stops += _fire_schedules(moment)
            self._ahead += max(min(stops) - moment, timedelta())
            set_clock(self._ahead.total_seconds())
            if schedules:
                _fire_schedules(now())
            self.work()

    def work(self) -> None:
        """Run tasks until none is due. Fails the test if one does not replay."""
        while task := _next_due():
            run_task(task.pk, time_slice=0)
        waiting = Task.objects.filter(waiting_for=WaitingFor.CODE)
        if stuck := waiting.exclude(pk__in=self._open_at_a_deploy).first():
            pytest.fail(f"{stuck} does not replay. {stuck.waiting_note}", pytrace=False)


class TaskUnderTest:
    """A task that a test can inspect and act on. Each property reads it afresh."""

    def __init__(self, engine: Engine, id: UUID) -> None:
        self.engine, self.id = engine, id

    def __repr__(self) -> str:
        task = self._task()
        return f"<{task}: {task.state} {task.waiting_note or task.error}>"

    @property
    def title(self) -> str:
        return self._task().title

    @property
    def team(self) -> str | None:
        return self._task().team or None

    def is_seen_by(self, *groups: str) -> bool:
        """Whether staff in these groups would see the task, under the policy in force."""
        return self._task().team in teams.current().seen_by(list(map(folded, groups)))

    @property
    def state(self) -> str:
        return str(self._task().state)

    @property
    def waiting_for(self) -> str | None:
        return self._task().waiting_for or None

    @property
    def result(self) -> Any:
        task = self._task()
        if task.continued_as_id:
            pytest.fail(f"{self!r} has continued as new. Read `latest.result`.", pytrace=False)
        if task.state != State.COMPLETED:
            pytest.fail(f"{self!r} has no result.", pytrace=False)
        return registry.workflows[task.workflow].signature.decode_result(task.result)

    @property
    def continued_as(self) -> "TaskUnderTest | None":
        """The task that its `run.continue_as_new` has started."""
        id = self._task().continued_as_id
        return TaskUnderTest(self.engine, id) if id else None

    @property
    def latest(self) -> "TaskUnderTest":
        """The latest task of its chain. That is itself, unless it has continued as new."""
        return TaskUnderTest(self.engine, family.current_id(self._task()))

    @property
    def input(self) -> dict[str, Any]:
        """Its arguments, as its workflow gets them."""
        task = self._task()
        return registry.workflows[task.workflow].signature.decode(task.input)

    @property
    def error(self) -> str | None:
        return self._task().error or None

    @property
    def degraded(self) -> list[str]:
        return list(self._task().degraded)

    @property
    def report(self) -> Json:
        return self._task().report

    @property
    def steps(self) -> list[Step]:
        return list(self._task().steps.order_by("position"))

    @property
    def requests(self) -> list[WholeRequest]:
        """What its models were sent, each with its `instructions`, `messages` and `setup`."""
        task = self._task()
        return [whole_request(task, step.position) for step in self.steps if step.request]

    @property
    def progress(self) -> list[str]:
        """What the task and its tools have said of their progress, such as "Reading: 2 of 5"."""
        return [str(report) for report in self._task().progress_reports.order_by("pk")]

    @property
    def calls(self) -> list[CallDescription]:
        """Where each call with an effect stands, its children's too, as the console says it."""
        return call_descriptions.of_family(self._task()).calls

    @property
    def actions(self) -> list[ActionRow]:
        """What an auditor reads of the task and its children: one row for each, oldest first."""
        task = self._task()
        relatives = family.descendants(task, superseded=True)
        return action_rows.of_tasks([task.pk, *(each.pk for each in relatives)])

    @property
    def warnings(self) -> list[str]:
        """What a reviewer is warned of, on the pending request."""
        return call_warnings.texts_for(self.approval)

    @property
    def approval(self) -> Approval:
        """The oldest pending request, of the task or else of a descendant."""
        task = self._task()
        pending = Approval.objects.filter(status=Status.PENDING).order_by("created_at")
        ids = [child.pk for child in family.descendants(task)]
        approval = pending.filter(task=task.pk).first() or pending.filter(task__in=ids).first()
        if approval is None:
            pytest.fail(f"{self!r} has no pending approval.", pytrace=False)
        return approval

    @property
    def lines(self) -> list[Line]:
        """The lines of the task's latest batch, each with its `status`, `args` and `flags`."""
        return list(self._batch().lines.order_by("number"))

    def approve(self, *, drop: Collection[int] = ()) -> None:
        """Give every vote that the pending request still needs, each by another person.

        `drop` has the numbers, from 1, of the lines of a batch that the first of them leaves out.
        """
        approval = self.approval
        votes = sum(len(each.terms.queue()) - len(each.voters) for each in ballots(approval))
        for _ in range(votes):
            self.decide("approve", drop=drop)
            drop = ()
            # One vote may count in several tranches of a batch.
            if not Approval.objects.filter(pk=approval.pk, status=Status.PENDING).exists():
                return

    def stop_batch(self) -> None:
        """Keep the lines of the task's latest batch from being sent, unless they have been."""
        batch_decisions.stop(THE_SERVER, self._batch())
        self.engine.work()

    def edit(self, **args: Any) -> None:
        """Decide the pending request by changing these arguments of its call."""
        tool = self._tool()
        tagged = _tagged_arguments(tool.signature, args) if tool else {}
        plain = {name: value for name, value in args.items() if name not in tagged}
        self.decide("edit", args=UNTYPED.encode(plain) | tagged)

    def reject(self, comment: str = "Rejected in a test.") -> None:
        """Reject the pending request."""
        self.decide("reject", comment=comment)

    def decide(
        self,
        decision: str,
        result: Any = None,
        *,
        comment: str = "",
        args: Json = None,
        drop: Collection[int] = (),
    ) -> None:
        """Give one decision on the pending request, as a new person who may decide it."""
        approval, tool = self.approval, self._tool()
        tagged = _tagged_form(tool.signature.codecs["return"], result) if tool else None
        results = [] if result is None else [tagged or UNTYPED.encode(result)]
        decisions.decide(
            _new_checker(ballots(approval)[0]),
            approval,
            decision,
            results=results,
            args=args,
            drop=drop,
            digest=approval.digest,
            comment=comment,
            shown=as_shown.record(approval, as_shown.Place.ELSEWHERE),
        )
        self.engine.work()

    def send(self, event: str, payload: Any = None) -> None:
        """Send the task an event."""
        sent_events.send(THE_SERVER, self.id, event, UNTYPED.encode(payload))
        self.engine.work()

    def cancel(self, *, rollback: bool = True) -> None:
        """Cancel the task, and undo its effects unless `rollback` is false."""
        actions.cancel(THE_SERVER, self.id, undo=rollback)
        self.engine.work()

    def rerun(
        self,
        *,
        from_step: int | None = None,
        dry_run: bool = False,
        instructions: str | None = None,
        model: str | None = None,
    ) -> "TaskUnderTest":
        """Run the task again, by default from the step that failed or differs, as a new task."""
        changes = rerun.Changes(from_step, dry_run, instructions, model)
        new = rerun.rerun(THE_SERVER, self.id, changes=changes)
        self.engine.work()
        return TaskUnderTest(self.engine, new.pk)

    def _task(self) -> Task:
        return Task.objects.get(pk=self.id)

    def _batch(self) -> Batch:
        batch = Batch.objects.filter(task=self.id).order_by("position").last()
        if batch is None:
            pytest.fail(f"{self!r} has no batch.", pytrace=False)
        return batch

    def _tool(self) -> Tool[..., Any] | None:
        """Return the tool that the pending request is about, if it is about one."""
        return registry.tools.get(self.approval.tool)


def _tagged_arguments(signature: Signature, arguments: Mapping[str, Any]) -> dict[str, Json]:
    """Return the stored form of those arguments that plain JSON would change."""
    names = [name for name in arguments if name in signature.parameters]
    forms = {name: _tagged_form(signature.codecs[name], arguments[name]) for name in names}
    return {name: form for name, form in forms.items() if form}


def _tagged_form(codec: Codec, value: Any) -> Json:
    """Return the value as it is stored if that takes tags, and otherwise None."""
    # A value that does not fit is sent as plain JSON, and whoever validates it says what is wrong.
    with suppress(Exception):
        stored = codec.store(value)
        return stored if has_tags(stored) else None
    return None


def _new_checker(approval: Approval) -> Caller:
    name = f"checker-{User.objects.count() + 1}"
    # A stage's group gets no further one, so a test notices if it cannot see the request.
    team = teams.current().by_name.get(approval.team)
    groups = team.groups[:1] if team and not approval.group else [approval.group]
    user = users.add(THE_SERVER, name, [Role.REVIEWER, Role.OPERATOR], groups=groups)
    return Caller(Actor(name, "api"), user)


def _next_due() -> Task | None:
    """Return the next task that is due. If there is none, do the clock's jobs and look again."""
    due = Task.objects.filter(wake_at__lte=Now()).order_by("wake_at")
    if not due.exists():
        approval_expiry.remind_and_expire()
        held_tasks.wake_held_tasks()
        rechecks.wake_next()
        dispatch.start_due_lines()
    return due.first()


def _next_timers(moment: datetime, hold_interval: timedelta) -> Iterator[datetime]:
    """Yield the next times at which a task wakes, an approval is due or binds, or a hold ends."""
    if at := Task.objects.aggregate(at=Min("wake_at"))["at"]:
        yield at
    if at := Approval.objects.filter(status=Status.PENDING).aggregate(at=Min("attend_at"))["at"]:
        yield at + time_stopped()
    if at := Tranche.objects.filter(binding_at__gt=moment).aggregate(at=Min("binding_at"))["at"]:
        yield at
    if Task.objects.filter(waiting_for__in=[WaitingFor.BREAKER, WaitingFor.LIMIT]).exists():
        yield moment + hold_interval


def _fire_schedules(moment: datetime) -> list[datetime]:
    """Start the scheduled tasks that are due, and return when each schedule fires next."""
    schedules.fire_due()
    return [cron.next_after(moment) for cron in schedules.declared().values()]
