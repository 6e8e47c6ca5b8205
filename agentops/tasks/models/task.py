"""The task, with its states and the transitions between them."""

from collections.abc import Collection
from datetime import timedelta
from typing import Protocol
from uuid import UUID, uuid4

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils.translation import pgettext_lazy
from django_fsm import FSMField, transition

from agentops.accounts.models import User
from agentops.sdk.values import Json
from agentops.tasks.models.inheritance import Inheritance
from agentops.tasks.models.report import ReportField
from audit.fields import AnyJson, AnyText, MessageField, MessageListField
from audit.models import Retention
from audit.now import Now
from audit.text_or_message import TextOrMessageField


class State(models.TextChoices):
    """Where a task is in its life. The transitions are methods of `Task`."""

    IDLE = "idle", pgettext_lazy("state of a task", "Idle")
    PLANNING = "planning", pgettext_lazy("state of a task", "Planning")
    READY = "ready", pgettext_lazy("state of a task", "Ready")
    EXECUTING = "executing", pgettext_lazy("state of a task", "Executing")
    WAITING = "waiting", pgettext_lazy("state of a task", "Waiting")
    ERROR = "error", pgettext_lazy("state of a task", "Error")
    ROLLING_BACK = "rolling_back", pgettext_lazy("state of a task", "Rolling back")
    COMPLETED = "completed", pgettext_lazy("state of a task", "Completed")
    FAILED = "failed", pgettext_lazy("state of a task", "Failed")
    ROLLED_BACK = "rolled_back", pgettext_lazy("state of a task", "Rolled back")
    CANCELLED = "cancelled", pgettext_lazy("state of a task", "Cancelled")


FINAL = [State.COMPLETED, State.FAILED, State.ROLLED_BACK, State.CANCELLED]
# The columns that lists of tasks leave unread.
LARGE_FIELDS = ("input", "result", "report")
# The columns that the health figures add up.
SUMMED = ["queue_delay", "recoveries", "recovery_time", "compensations", "failed_compensations"]


class WaitingFor(models.TextChoices):
    """What a task in the state `waiting` waits for."""

    APPROVAL = "approval", pgettext_lazy("waiting for", "Approval")
    OUTCOME = "outcome", pgettext_lazy("waiting for", "Outcome")
    PERSON = "person", pgettext_lazy("waiting for", "A person")
    TIMER = "timer", pgettext_lazy("waiting for", "Timer")
    EVENT = "event", pgettext_lazy("waiting for", "An event")
    CHILDREN = "children", pgettext_lazy("waiting for", "Children")
    TURN = "turn", pgettext_lazy("waiting for", "An earlier turn")
    HOST = "host", pgettext_lazy("waiting for", "A host")
    KILL_SWITCH = "kill_switch", pgettext_lazy("waiting for", "Kill switch")
    BREAKER = "breaker", pgettext_lazy("waiting for", "A breaker")
    LIMIT = "limit", pgettext_lazy("waiting for", "A limit")
    PAUSE = "pause", pgettext_lazy("waiting for", "Pause")
    CODE = "code", pgettext_lazy("waiting for", "Code")


class Ending(models.TextChoices):
    """How a task is to end, if not by completing. Once it has one, its workflow runs no more."""

    FAIL = "fail"
    ROLL_BACK = "roll_back"
    CANCEL = "cancel"
    CANCEL_AND_UNDO = "cancel_and_undo"
    # An ancestor has stopped it, and that ancestor also does any undoing.
    STOPPED_BY_ANCESTOR = "stop", "Stop"


class Trait(models.TextChoices):
    """What the health figures count, kept on the task because its steps are pruned."""

    DECLINED = "declined", pgettext_lazy("trait of a task", "Declined by a person or the policy")
    RETRIED = "retried", pgettext_lazy("trait of a task", "Retried")
    FELL_BACK = "fell_back", pgettext_lazy("trait of a task", "Fell back")
    RESCUED = "rescued", pgettext_lazy("trait of a task", "Rescued by a person")
    RECOVERED = "recovered", pgettext_lazy("trait of a task", "Recovered by itself")
    UNRESTORED = "unrestored", pgettext_lazy("trait of a task", "Waited for its code")
    COMPENSATED = "compensated", pgettext_lazy("trait of a task", "Ran a compensation")
    # So that the figures can leave it out, and still read only their index.
    DRY_RUN = "dry_run", pgettext_lazy("trait of a task", "A dry run")


# Few tasks have not simply completed, so `task_by_state` holds only these. A query can use that
# index if it names a state other than "completed", or has this condition.
IS_OPEN_OR_UNUSUAL = ~Q(state=State.COMPLETED) | ~Q(traits=[])


class SecretFinder(Protocol):
    """The type of `tool_secrets.ToolSecrets`, which imports the models and so is not named here."""

    def find(self, task: "Task", names: Collection[str]) -> set[str]: ...


class Task(models.Model):
    """One run of a workflow. Only the holder of its lease moves it; others wake it."""

    id = models.UUIDField(primary_key=True, default=uuid4)
    workflow = AnyText()
    # It is set when the task is submitted, and never changes. Empty for no team.
    team = models.TextField(default="", db_default="")
    # Its workflow's `summary`, filled in when it was submitted. Empty if there is none.
    title = AnyText(default="", db_default="")
    input = AnyJson()
    metadata = AnyJson(default=dict)
    priority = models.SmallIntegerField(default=0)
    retention = models.TextField(choices=Retention.choices, default=Retention.TRANSACTION)
    submitted_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    on_behalf_of = models.ForeignKey(
        User, models.PROTECT, null=True, related_name="+", db_index=False
    )
    makers = ArrayField(models.BigIntegerField(), default=list)
    # Those who gave it a value on the way, and so are makers of its later calls; see choosers.py.
    choosers = ArrayField(models.BigIntegerField(), default=list, db_default=[])
    idempotency_key = AnyText(default="")
    request_digest = models.TextField(default="")
    # The span that its own is under, in the W3C's form. Empty if it begins a trace.
    traceparent = models.TextField(default="", db_default="")
    created_at = models.DateTimeField(db_default=Now())

    parent = models.ForeignKey(
        "self", models.PROTECT, null=True, related_name="children", db_index=False
    )
    # The workflow of each ancestor, with the id of the outermost task of it.
    lineage = models.JSONField(default=dict)
    # The position of the parent's step that spawned it, or 0 if an earlier task of the
    # parent's chain did.
    spawned_at = models.IntegerField(null=True)
    # Set if it is a line of its parent's batch. It then has its parent's workflow, but makes only
    # that line's call, whose arguments are its input.
    line_number = models.IntegerField(null=True)
    # Its unique index leaves out the tasks that are no reruns; see the migration `fewer_indexes`.
    rerun_of = models.OneToOneField("self", models.PROTECT, null=True, related_name="rerun")
    # Set if it is a dry run, which has no effect and takes nothing over from that task.
    dry_run_of = models.ForeignKey(
        "self", models.PROTECT, null=True, related_name="dry_runs", db_index=False
    )
    # For either: the position of the first step that it has not copied.
    from_step = models.IntegerField(null=True)
    # The tasks before and after it in its chain; see `engine.continuation`. They have no
    # constraints, which the database would look at for every task.
    continues = models.ForeignKey(
        "self", models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False
    )
    continued_as = models.ForeignKey(
        "self", models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False
    )
    # The id of the chain's first task, and its own place from 1. A rerun keeps both.
    chain = models.UUIDField(null=True)
    chain_number = models.IntegerField(null=True)
    # Read it through `inheritance`.
    inherited = AnyJson(default=dict, db_default=models.Value("{}", models.TextField()))
    # The `instructions` and `model` that an operator has put in place of an agent's own.
    overrides = AnyJson(default=dict, db_default=models.Value("{}", models.TextField()))
    # The moment that a schedule started it for, and that schedule's last completed task.
    slot = models.DateTimeField(null=True)
    previous = models.ForeignKey(
        "self", models.PROTECT, null=True, related_name="+", db_index=False
    )

    conversation = AnyText(default="")
    # Its place in that conversation, from 1. A rerun keeps it, and an outside call has none.
    turn_number = models.IntegerField(null=True)

    # For an outside agent's call: its tool, and what the loop guard compares.
    tool = models.TextField(default="")
    fingerprint = models.TextField(default="")
    # The names that the policy redacts for that tool.
    redact = AnyJson(default=list)

    state = FSMField(choices=State.choices, default=State.IDLE, protected=True)
    waiting_for = models.TextField(choices=WaitingFor.choices, default="")
    waiting_note = MessageField(default="")
    result = AnyJson(default=None)
    error = TextOrMessageField(default="")
    degraded = MessageListField(default=list)
    report = ReportField(default=None)
    finished_at = models.DateTimeField(null=True)
    pruned_at = models.DateTimeField(null=True)

    traits = ArrayField(models.TextField(choices=Trait.choices), default=list)
    queue_delay = models.DurationField(default=timedelta)
    recoveries = models.IntegerField(default=0)
    recovery_time = models.DurationField(default=timedelta)
    compensations = models.IntegerField(default=0)
    failed_compensations = models.IntegerField(default=0)

    # Anyone with the row's lock may set these two, and admission reads them.
    ending = models.TextField(choices=Ending.choices, default="")
    # Its parent cancelled it, because a `run.join` ran out of time. A rerun starts it again.
    missed_its_join = models.BooleanField(default=False, db_default=False)
    # Who paused it and why; empty unless it is paused.
    pause = TextOrMessageField(default="")
    # The positions of its last `run.commit()`, and of the call whose failure ended it.
    committed_at = models.IntegerField(default=0)
    failed_at = models.IntegerField(null=True)
    # The position of the first step that the code would make otherwise, when it last looked.
    differs_at = models.IntegerField(null=True)
    # The version of its workflow that last made it wait, and when that worker loaded its code.
    code_version = models.TextField(default="", db_default="")
    code_loaded_at = models.DateTimeField(null=True)

    # When it is next due for a worker, and when the message that says so was sent.
    wake_at = models.DateTimeField(null=True)
    sent_at = models.DateTimeField(null=True)
    # Each lease has a higher fence than the last, and every write names its own.
    fence = models.BigIntegerField(default=0)
    lease_expires_at = models.DateTimeField(null=True)
    worker = models.TextField(default="")
    # The time that its finished executions took, and the takeovers since the last of them.
    worked = models.DurationField(default=timedelta)
    takeovers = models.IntegerField(default=0)

    # Redacted values that its steps may not show: those of edits, its parent and its children.
    known_secrets = AnyJson(default=list)
    # Not stored: the redacted values that this copy of the task has seen, once it has looked.
    secrets: set[str] | None = None
    # Not stored either: finds which of them the app's own tools produced.
    tool_secrets: SecretFinder | None = None

    class Meta:
        # Nearly every change of a task writes to each index that holds its row. So an index has a
        # condition wherever its queries allow one.
        indexes = [
            # The task list finds a team's rows, and counts its tabs, without reading other rows.
            models.Index(
                fields=["created_at", "id", "team"],
                include=["state", "line_number"],
                name="task_by_age",
            ),
            models.Index(
                fields=["workflow", "created_at"],
                include=["id", "team", "state", "line_number"],
                name="task_by_workflow",
            ),
            models.Index(
                fields=["state", "created_at"], condition=IS_OPEN_OR_UNUSUAL, name="task_by_state"
            ),
            # Where the health figures cannot use their totals, they read only this.
            models.Index(
                fields=["finished_at"],
                include=["workflow", "team", "state", "traits", *SUMMED],
                condition=Q(finished_at__isnull=False),
                name="task_by_end",
            ),
            models.Index(
                fields=["workflow"],
                condition=Q(finished_at=None) & ~Q(traits=[]),
                name="task_troubled",
            ),
            # These three serve the clock and takeovers, and hold no finished task.
            models.Index(fields=["wake_at"], condition=Q(wake_at__isnull=False), name="task_due"),
            models.Index(
                fields=["lease_expires_at"],
                condition=Q(lease_expires_at__isnull=False),
                name="task_leased",
            ),
            models.Index(fields=["waiting_for"], condition=~Q(waiting_for=""), name="task_waiting"),
            models.Index(
                fields=["workflow", "slot"], condition=Q(slot__isnull=False), name="task_by_slot"
            ),
            models.Index(
                fields=["conversation", "created_at"],
                condition=~Q(conversation=""),
                name="task_in_conversation",
            ),
            models.Index(
                fields=["fingerprint", "created_at"],
                condition=~Q(fingerprint=""),
                name="task_by_call",
            ),
            models.Index(fields=["parent"], condition=Q(parent__isnull=False), name="task_child"),
            models.Index(
                fields=["dry_run_of"], condition=Q(dry_run_of__isnull=False), name="task_dry_run"
            ),
            models.Index(
                fields=["finished_at"],
                condition=Q(finished_at__isnull=False, parent=None, pruned_at=None),
                name="task_to_prune",
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                name="one_task_per_idempotency_key",
                fields=["submitted_by", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                nulls_distinct=False,
            ),
            models.UniqueConstraint(
                name="one_task_per_slot",
                fields=["workflow", "slot"],
                condition=Q(slot__isnull=False, rerun_of=None, continues=None),
            ),
            # Also the index that finds a chain's latest task.
            models.UniqueConstraint(
                name="one_task_per_place_in_a_chain",
                fields=["chain", "chain_number"],
                condition=Q(chain__isnull=False, rerun_of=None),
            ),
            models.CheckConstraint(
                name="a_waiting_task_says_what_for",
                condition=Q(state=State.WAITING) ^ Q(waiting_for=""),
            ),
            models.CheckConstraint(
                name="an_open_task_is_leased_due_or_waiting",
                condition=Q(state__in=[*FINAL, State.WAITING])
                | Q(lease_expires_at__isnull=False)
                | Q(wake_at__isnull=False),
            ),
            models.CheckConstraint(
                name="a_final_task_is_at_rest",
                condition=~Q(state__in=FINAL)
                | Q(finished_at__isnull=False, lease_expires_at__isnull=True, wake_at__isnull=True),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.tool or self.workflow} {str(self.id)[:8]}"

    @property
    def is_final(self) -> bool:
        return self.state in FINAL

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run_of_id is not None

    def simulates(self, effect: str) -> bool:
        """Whether a call of a tool with this effect is kept from being made."""
        return self.is_dry_run and effect != "read"

    @property
    def copied_from_id(self) -> UUID | None:
        """The task of which it is a rerun or a dry run."""
        return self.rerun_of_id or self.dry_run_of_id

    @property
    def inheritance(self) -> Inheritance:
        """What the guards remember of the earlier tasks of its chain."""
        return Inheritance(**self.inherited)

    @property
    def workflows(self) -> list[str]:
        """Its own workflow, and those of its ancestors."""
        return [self.workflow, *self.lineage]

    @property
    def is_stranded(self) -> bool:
        """Whether it waits for code, or was paused while a step of it differed."""
        is_paused_so = self.waiting_for == WaitingFor.PAUSE and self.differs_at is not None
        return self.waiting_for == WaitingFor.CODE or is_paused_so

    @property
    def undoes(self) -> bool:
        """Whether its ending calls for compensations. `agentops_admit` has the same rule."""
        return self.ending in (Ending.ROLL_BACK, Ending.CANCEL_AND_UNDO)

    @property
    def ends_as_cancelled(self) -> bool:
        """Whether it was cancelled, or was stopped by an ancestor."""
        return self.ending in (Ending.CANCEL, Ending.CANCEL_AND_UNDO, Ending.STOPPED_BY_ANCESTOR)

    @property
    def keeps_its_effects(self) -> bool:
        """Whether it was decided that nothing of it is undone, by an ancestor either."""
        return self.ending in (Ending.FAIL, Ending.CANCEL)

    @transition(
        state,
        # An agent may start to write a plan straight after a call that succeeded.
        source=[State.IDLE, State.READY, State.EXECUTING, State.WAITING, State.ERROR],
        target=State.PLANNING,
    )
    def plan(self) -> None:
        self.waiting_for = self.waiting_note = ""

    @transition(state, source=[State.PLANNING, State.EXECUTING], target=State.READY)
    def prepare(self) -> None: ...

    @transition(state, source=[State.READY, State.WAITING, State.ERROR], target=State.EXECUTING)
    def execute(self) -> None:
        self.waiting_for = self.waiting_note = ""

    @transition(state, source=[State.EXECUTING, State.ROLLING_BACK], target=State.WAITING)
    def wait(self, waiting_for: WaitingFor, note: str) -> None:
        self.waiting_for, self.waiting_note = waiting_for, note

    @transition(state, source=State.EXECUTING, target=State.COMPLETED)
    def complete(self, result: Json) -> None:
        self.result = result

    @transition(state, source=[State.PLANNING, State.EXECUTING, State.WAITING], target=State.ERROR)
    def stumble(self) -> None:
        """Go to `error`, from where the task may still be retried."""
        self.waiting_for = self.waiting_note = ""

    @transition(state, source=[State.ERROR, State.ROLLING_BACK], target=State.FAILED)
    def fail(self) -> None: ...

    @transition(state, source=[State.ERROR, State.WAITING], target=State.ROLLING_BACK)
    def roll_back(self) -> None:
        self.waiting_for = self.waiting_note = ""

    @transition(state, source=State.ROLLING_BACK, target=State.ROLLED_BACK)
    def finish_rollback(self) -> None: ...

    @transition(state, source=[State.ERROR, State.ROLLING_BACK], target=State.CANCELLED)
    def cancel(self) -> None: ...

    def proceed(self) -> None:
        """Reach `executing` from wherever a worker found the task, unless it is rolling back."""
        if self.state == State.PLANNING:
            self.prepare()
        if self.state not in (State.EXECUTING, State.ROLLING_BACK):
            self.execute()

    def move_to_error(self) -> None:
        """Reach `error` from wherever a worker found the task, unless it is rolling back."""
        if self.state == State.READY:
            self.execute()
        if self.state not in (State.ERROR, State.ROLLING_BACK):
            self.stumble()


def lock_task(task_id: UUID, *, is_brief: bool = False) -> Task:
    """Lock a task's row until the transaction ends, and return the task.

    Whoever changes a task, its steps or its approvals takes this lock first. Only
    `optimistic_writes.write` does not: it notices a write of the row, but not a mere lock.

    `is_brief` leaves the large columns unread, for a parent that each of many children locks.
    """
    tasks = Task.objects.defer(*LARGE_FIELDS, "known_secrets") if is_brief else Task.objects
    return tasks.select_for_update(no_key=True).get(pk=task_id)
