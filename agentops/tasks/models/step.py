"""The steps of a task, and the attempts of each step."""

import json
from collections.abc import Iterable
from datetime import timedelta
from enum import StrEnum
from uuid import UUID

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Case, F, Q, QuerySet, When
from django.db.models.lookups import LessThanOrEqual
from django.utils.translation import pgettext_lazy

from agentops.db.compiled_queries import prepared
from agentops.sdk.errors import Denied, Expired, LoopDetected, Rejected, SentBack, StepFailed
from agentops.sdk.replies import MODEL_LABEL
from agentops.sdk.values.plain_json import MAX_VALUE_BYTES
from agentops.tasks.models.large_values import LARGE_VALUE_BYTES, MaybeLargeJson
from agentops.tasks.models.task import Task
from agentops.tasks.wording import Term
from approvals.models import Approval
from audit.fields import AnyJson, AnyText, MessageField, OctetLength
from audit.now import Now
from audit.text_or_message import TextOrMessageField

VALUE_FIELDS = ("input", "output")


class StepStatus(models.TextChoices):
    """How far a step has got. UNKNOWN means that it may or may not have happened."""

    PENDING = "pending"
    RUNNING = "running"
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class StepKind(models.TextChoices):
    """A call begins with a step of one of the first three kinds. The others go on with it."""

    TOOL = "tool"
    RUN = "run"
    UNDO = "undo"
    FALLBACK = "fallback", pgettext_lazy("kind of step", "Fallback")
    LAST_GOOD = "last_good", pgettext_lazy("kind of step", "Last Good")
    ESCALATION = "escalation", pgettext_lazy("kind of step", "Escalation")
    RETRY = "retry", pgettext_lazy("kind of step", "Retry")


class ErrorKind(StrEnum):
    """Why the engine has failed a step. If its tool failed, the kind is that exception's name."""

    REJECTED = "Rejected"
    SENT_BACK = "SentBack"
    DENIED = "Denied"
    EXPIRED = "Expired"
    LOOP_DETECTED = "LoopDetected"
    STOPPED = "Stopped"
    CHECK_FAILED = "CheckFailed"
    BREAKER_OPEN = "BreakerOpen"
    TOO_DEEP = "TooDeep"


# The kinds that mean that a person or a guard has blocked the call, with what the workflow gets.
BLOCKING_ERRORS: dict[str, type[StepFailed]] = {
    ErrorKind.REJECTED: Rejected,
    ErrorKind.SENT_BACK: SentBack,
    ErrorKind.DENIED: Denied,
    ErrorKind.EXPIRED: Expired,
    ErrorKind.LOOP_DETECTED: LoopDetected,
}


class Step(models.Model):
    """One use of a tool or of a Run method. Once it is finished, it is a checkpoint."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="steps", db_index=False)
    position = models.IntegerField()
    kind = models.TextField(choices=StepKind.choices, default=StepKind.TOOL)
    # The id of the plan's step that it belongs to, or a label such as MODEL.
    label = models.TextField(default="", db_default="")
    # The effect that this step is part of undoing, which may be a descendant's.
    undoes = models.ForeignKey(
        "self", models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False
    )
    tool = AnyText()
    effect = models.TextField()
    # The digest of the call as the workflow made it, which every replay must match.
    proposal = models.TextField()
    input = MaybeLargeJson()
    # This is what the trail shows, so it is masked if it comes from a redacted argument.
    amount = AnyJson(default=None)
    idempotency_key = models.TextField()
    summary = TextOrMessageField()
    reasoning = AnyText(default="")
    confidence = models.FloatField(null=True)
    # The JSON of each file that its reviewers are shown.
    evidence = AnyJson(default=list, db_default=models.Value("[]", models.TextField()))
    # How often reviewers have changed its input, and those whom that has made its makers.
    edits = models.IntegerField(default=0, db_default=0)
    makers = ArrayField(models.BigIntegerField(), default=list, db_default=[])

    status = models.TextField(choices=StepStatus.choices, default=StepStatus.PENDING)
    tries = models.IntegerField(default=0)
    # Some attempt may have had its effect, and nothing since has said whether it did.
    in_doubt = models.BooleanField(default=False)
    # The kind of error of each attempt that had one.
    faults = ArrayField(models.TextField(), default=list, db_default=[])
    failed_checks = models.IntegerField(default=0, db_default=0)
    # When it is next tried, or when its wait ends.
    due_at = models.DateTimeField(null=True)
    # When an outside agent's go-ahead expires, or the offer of its `verify` to a host.
    offered_until = models.DateTimeField(null=True)
    output = MaybeLargeJson(default=None)
    error_kind = AnyText(default="")
    error = TextOrMessageField(default="")
    # Where its outcome came from, if not from an attempt of its own.
    note = MessageField(default="", db_default="")
    # It took the result of an earlier call of a `unique` tool, and had no effect itself.
    is_repeat = models.BooleanField(default=False, db_default=False)
    # It is part of a dry run, and was not made. Its `effect` is "read", whatever its tool's is.
    is_simulated = models.BooleanField(default=False, db_default=False)
    # The id of the step of another run from which it has its outcome. That may have been pruned.
    copy_of = models.BigIntegerField(null=True)
    # If it asks a model: what `agents.recorded_requests` needs to show what that was sent.
    request = AnyJson(default=None, db_default=models.Value("null", models.TextField()))
    # The latest request about this step: to allow the call, or to decide its outcome.
    approval = models.ForeignKey(
        Approval, models.PROTECT, null=True, related_name="+", db_index=False
    )
    created_at = models.DateTimeField(db_default=Now())
    finished_at = models.DateTimeField(null=True)

    # Those of `input` and `output` that this object does not keep in memory.
    unloaded: tuple[str, ...] = ()
    # The size of both as JSON, once it has been loaded or another step has followed it.
    value_bytes = 0

    class Meta:
        indexes = [
            models.Index(fields=["undoes"], condition=Q(undoes__isnull=False), name="step_undoing"),
            models.Index(fields=["task"], condition=Q(in_doubt=True), name="step_in_doubt"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["task", "position"], name="one_step_per_position"),
            models.CheckConstraint(
                name="a_step_in_doubt_has_no_checkpoint",
                condition=Q(in_doubt=False) | Q(finished_at__isnull=True),
            ),
        ]

    def __str__(self) -> str:
        # A message, so that a note which names the step can be translated whole.
        return Term.STEP_OF_TOOL(position=self.position, name=self.tool)

    @property
    def is_finished(self) -> bool:
        return self.status in (StepStatus.SUCCEEDED, StepStatus.FAILED)

    @property
    def succeeded(self) -> bool:
        return self.status == StepStatus.SUCCEEDED

    @property
    def has_result(self) -> bool:
        """Whether it has succeeded with an output. This does not read a large one."""
        return self.succeeded and ("output" in self.unloaded or self.output is not None)

    @property
    def was_blocked(self) -> bool:
        """Whether a person or a guard kept it from running."""
        return self.error_kind in BLOCKING_ERRORS

    @property
    def was_declined(self) -> bool:
        """Whether it was blocked by people or their policy, which is no fault of its workflow."""
        return self.was_blocked and self.error_kind != ErrorKind.LOOP_DETECTED

    @property
    def asks_a_model(self) -> bool:
        return self.label == MODEL_LABEL

    @property
    def spawns(self) -> bool:
        return self.tool == "run.spawn"

    @property
    def is_batch(self) -> bool:
        return self.tool == "run.batch"

    @property
    def is_patch(self) -> bool:
        return self.tool == "run.patched"

    @property
    def starts_children(self) -> bool:
        return self.spawns or self.is_batch

    @property
    def begins_a_call(self) -> bool:
        return self.kind in (StepKind.TOOL, StepKind.RUN, StepKind.UNDO)

    @property
    def had_effect(self) -> bool:
        """Whether it left something to undo."""
        return self.succeeded and self.effect != "read" and not (self.is_repeat or self.undoes_id)

    @property
    def duration(self) -> timedelta:
        """The time spent in attempts, without the waits between them."""
        return sum(
            (attempt.duration or timedelta() for attempt in self.attempts.all()), timedelta()
        )

    def unload_large_values(self) -> None:
        """Drop a large input or output from memory, if the stored step will keep it as it is."""
        may_drop = self.pk and self.succeeded and self.kind != StepKind.RUN
        in_memory = [name for name in VALUE_FIELDS if name not in self.unloaded]
        self.value_bytes = MAX_VALUE_BYTES * len(self.unloaded)
        for name in in_memory:
            size = len(json.dumps(vars(self)[name]))
            self.value_bytes += size
            if may_drop and size > LARGE_VALUE_BYTES:
                del vars(self)[name]
                self.unloaded += (name,)

    def simulate(self) -> None:
        """Mark it as a dry run's step that is not made, so that nothing takes it for an effect."""
        self.is_simulated, self.effect, self.amount = True, "read", None

    def may_have_happened(self) -> bool:
        """Whether an attempt of this unfinished step has had its effect, or may have."""
        is_in_doubt = self.in_doubt or (self.tries and self.late_success())
        return self.effect != "read" and bool(is_in_doubt)

    def late_success(self) -> "Attempt | None":
        """Return an attempt that reported a success after the engine had given it up."""
        return self.attempts.filter(late_outcome=Outcome.SUCCEEDED).first()


class Outcome(models.TextChoices):
    """How an attempt ended. IN_DOUBT means that it may have had its effect."""

    RUNNING = "running", pgettext_lazy("outcome of an attempt", "Running")
    SUCCEEDED = "succeeded", pgettext_lazy("outcome of an attempt", "Succeeded")
    FAILED = "failed", pgettext_lazy("outcome of an attempt", "Failed")
    IN_DOUBT = "in_doubt", pgettext_lazy("outcome of an attempt", "In doubt")


class Attempt(models.Model):
    """One call of a step's tool. Admission writes it before the tool runs."""

    step = models.ForeignKey(Step, models.CASCADE, related_name="attempts", db_index=False)
    number = models.IntegerField()
    # Its task's, so that a team's recent attempts are found without reading their tasks.
    team = models.TextField(default="", db_default="")
    worker = models.TextField()
    started_at = models.DateTimeField()
    deadline = models.DateTimeField()
    outcome = models.TextField(choices=Outcome.choices, default=Outcome.RUNNING)
    duration = models.DurationField(null=True)
    error = TextOrMessageField(db_default="")
    # The engine stopped waiting for the tool, which may nevertheless still be running.
    abandoned = models.BooleanField(db_default=False)
    # It was in doubt, and `verify` or a person has said that it did not happen.
    ruled_out = models.BooleanField(db_default=False)
    # What the tool answered after the engine had given the attempt up.
    late_outcome = models.TextField(choices=Outcome.choices, db_default="")
    late_output = AnyJson(db_default=models.Value("null", models.TextField()))
    late_error = AnyText(db_default="")
    # What its model had written when that was last stored. It is only for show.
    draft = AnyText(db_default="")

    class Meta:
        ordering = ["step_id", "number"]
        indexes = [
            models.Index(fields=["started_at"], name="attempt_by_age"),
            models.Index(
                fields=["worker"],
                condition=Q(abandoned=True, late_outcome=""),
                name="attempt_unanswered",
            ),
        ]
        constraints = [
            models.UniqueConstraint(fields=["step", "number"], name="one_attempt_per_number"),
            # Also the index for the attempts in flight.
            models.UniqueConstraint(
                fields=["step"], condition=Q(outcome=Outcome.RUNNING), name="one_attempt_in_flight"
            ),
        ]

    def __str__(self) -> str:
        return f"attempt {self.number}"


def load_steps(steps: QuerySet[Step], max_bytes: int | None = None) -> list[Step]:
    """Return one task's steps in order, without the values that `unload_large_values` drops.

    A page gives `max_bytes`, to leave out every value that is larger, even one that may yet change.
    """
    return _decode_values(list(_with_small_values(steps, max_bytes)))


def load_all_steps(task: Task) -> list[Step]:
    """Return what `load_steps(task.steps.all())` does, in a fraction of the time."""
    loaded = _decode_values(_steps_of(task.pk))
    for step in loaded:
        step.task = task
    return loaded


@prepared
def _steps_of(task_id: UUID) -> QuerySet[Step]:
    return _with_small_values(Step.objects.filter(task=task_id))


def _with_small_values(steps: QuerySet[Step], max_bytes: int | None = None) -> QuerySet[Step]:
    texts = {f"{name}_text": _text_unless_large(name, max_bytes) for name in VALUE_FIELDS}
    return steps.defer(*VALUE_FIELDS).annotate(**texts).order_by("position")


def _decode_values(loaded: list[Step]) -> list[Step]:
    for step in loaded:
        for name in VALUE_FIELDS:
            text = vars(step).pop(f"{name}_text")
            # One that was not read counts as the largest that there can be.
            step.value_bytes += MAX_VALUE_BYTES if text is None else len(text)
            if text is None:
                step.unloaded += (name,)
            else:
                setattr(step, name, json.loads(text))
    return loaded


def _text_unless_large(name: str, max_bytes: int | None) -> Case:
    is_kept = Q(LessThanOrEqual(OctetLength(name), max_bytes or LARGE_VALUE_BYTES))
    if max_bytes is None:
        is_kept |= ~Q(status=StepStatus.SUCCEEDED) | Q(kind=StepKind.RUN)
    elif name == "output":
        # A page shows what a model said, and would otherwise read each reply by itself.
        is_kept |= Q(LessThanOrEqual(OctetLength(name), LARGE_VALUE_BYTES), label=MODEL_LABEL)
    return Case(When(is_kept, F(name)), output_field=models.TextField())


def group_by_call(steps: Iterable[Step]) -> list[list[Step]]:
    """Group one task's steps by call. The last step of each call has its outcome."""
    calls: list[list[Step]] = []
    for step in steps:
        if step.begins_a_call:
            calls.append([])
        calls[-1].append(step)
    return calls
