from uuid import uuid4

from django.db import models
from django.db.models import Q
from django_fsm import FSMField, transition

from agentops.accounts.models import User
from agentops.sdk.values import Json
from audit.fields import AnyJson, AnyText
from audit.now import Now


class State(models.TextChoices):
    IDLE = "idle"
    PLANNING = "planning"
    READY = "ready"
    EXECUTING = "executing"
    WAITING = "waiting"
    ERROR = "error"
    ROLLING_BACK = "rolling_back", "Rolling back"
    COMPLETED = "completed"
    FAILED = "failed"
    ROLLED_BACK = "rolled_back", "Rolled back"
    CANCELLED = "cancelled"


FINAL = [State.COMPLETED, State.FAILED, State.ROLLED_BACK, State.CANCELLED]


class WaitingFor(models.TextChoices):
    APPROVAL = "approval"
    OUTCOME = "outcome"
    TIMER = "timer"
    KILL_SWITCH = "kill_switch", "Kill switch"
    CODE = "code"


class Task(models.Model):
    """One run of a workflow. Only the holder of its lease moves it; others wake it."""

    id = models.UUIDField(primary_key=True, default=uuid4)
    workflow = AnyText()
    input = AnyJson()
    metadata = AnyJson(default=dict)
    priority = models.SmallIntegerField(default=0)
    submitted_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    on_behalf_of = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    idempotency_key = AnyText(default="")
    request_digest = models.TextField(default="")
    created_at = models.DateTimeField(db_default=Now())

    state = FSMField(choices=State.choices, default=State.IDLE, protected=True)
    waiting_for = models.TextField(choices=WaitingFor.choices, default="")
    waiting_note = AnyText(default="")
    result = AnyJson(default=None)
    error = AnyText(default="")
    degraded = AnyJson(default=list)
    finished_at = models.DateTimeField(null=True)

    # When a worker should next look at it, and when the queue was last told so.
    wake_at = models.DateTimeField(null=True)
    sent_at = models.DateTimeField(null=True)
    # Each lease has a higher fence than the last, and every write names its own.
    fence = models.BigIntegerField(default=0)
    lease_expires_at = models.DateTimeField(null=True)
    worker = models.TextField(default="")

    # Not stored: the redacted values that this copy of the task has seen, once it has looked.
    secrets: set[str] | None = None

    class Meta:
        indexes = [
            models.Index(fields=["created_at", "id"], name="task_by_age"),
            models.Index(fields=["state", "created_at"], name="task_by_state"),
            # These three serve the clock and takeovers, and hold no finished task.
            models.Index(fields=["wake_at"], condition=Q(wake_at__isnull=False), name="task_due"),
            models.Index(
                fields=["lease_expires_at"],
                condition=Q(lease_expires_at__isnull=False),
                name="task_leased",
            ),
            models.Index(fields=["waiting_for"], condition=~Q(waiting_for=""), name="task_waiting"),
        ]
        constraints = [
            models.UniqueConstraint(
                name="one_task_per_idempotency_key",
                fields=["submitted_by", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                nulls_distinct=False,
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
        return f"{self.workflow} {str(self.id)[:8]}"

    @property
    def is_final(self) -> bool:
        return self.state in FINAL

    @property
    def makers(self) -> list[int]:
        return [pk for pk in (self.submitted_by_id, self.on_behalf_of_id) if pk is not None]

    @transition(state, source=State.IDLE, target=State.PLANNING)
    def plan(self) -> None: ...

    @transition(state, source=[State.PLANNING, State.EXECUTING], target=State.READY)
    def prepare(self) -> None: ...

    @transition(state, source=[State.READY, State.WAITING, State.ERROR], target=State.EXECUTING)
    def execute(self) -> None:
        self.waiting_for = self.waiting_note = ""

    @transition(state, source=State.EXECUTING, target=State.WAITING)
    def wait(self, waiting_for: WaitingFor, note: str) -> None:
        self.waiting_for, self.waiting_note = waiting_for, note

    @transition(state, source=State.EXECUTING, target=State.COMPLETED)
    def complete(self, result: Json) -> None:
        self.result = result

    @transition(state, source=[State.PLANNING, State.EXECUTING, State.WAITING], target=State.ERROR)
    def stumble(self) -> None:
        self.waiting_for = self.waiting_note = ""

    @transition(state, source=[State.ERROR, State.WAITING], target=State.FAILED)
    def fail(self, error: str) -> None:
        self.waiting_for = self.waiting_note = ""
        self.error = error

    @transition(state, source=[State.ERROR, State.WAITING], target=State.ROLLING_BACK)
    def roll_back(self) -> None:
        self.waiting_for = self.waiting_note = ""

    @transition(state, source=State.ROLLING_BACK, target=State.ROLLED_BACK)
    def finish_rollback(self) -> None: ...

    @transition(
        state,
        source=[State.IDLE, State.READY, State.WAITING, State.ERROR, State.ROLLING_BACK],
        target=State.CANCELLED,
    )
    def cancel(self) -> None:
        self.waiting_for = self.waiting_note = ""

    def proceed(self) -> None:
        """Reach `executing` from wherever a replay found the task."""
        if self.state == State.PLANNING:
            self.prepare()
        if self.state != State.EXECUTING:
            self.execute()
