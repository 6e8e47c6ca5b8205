"""Requests, their decisions, revisions and tranches, and the clock that their deadlines run on."""

from copy import copy
from datetime import timedelta
from typing import Any
from uuid import uuid4

import pgtrigger
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils.translation import gettext_lazy, pgettext_lazy
from django_fsm import FSMField, transition

from approvals import reasons as _reasons  # noqa: F401 - Stored codes are looked up in its classes.
from approvals.kinds import KINDS, Choice, Kind
from approvals.subjects import PolicySubject, ReleaseSubject, StepSubject
from approvals.terms import Risk, Stage, Terms, describe_stages
from approvals.wording import Decider
from audit.fields import AnyJson, AnyText, MessageListField
from audit.now import Now
from audit.text_or_message import TextOrMessageField


class Status(models.TextChoices):
    PENDING = "pending", pgettext_lazy("status of a request", "Pending")
    APPROVED = "approved", pgettext_lazy("status of a request", "Approved")
    REJECTED = "rejected", pgettext_lazy("status of a request", "Rejected")
    SENT_BACK = "sent_back", pgettext_lazy("status of a request", "Sent back")
    ANSWERED = "answered", pgettext_lazy("status of a request", "Answered")
    EXPIRED = "expired", pgettext_lazy("status of a request", "Expired")
    WITHDRAWN = "withdrawn", pgettext_lazy("status of a request", "Withdrawn")


# What a request has come to, by the decision that closed it.
OUTCOMES = {
    Choice.RECALL: pgettext_lazy("status of a request", "Recalled"),
    Choice.HAPPENED: gettext_lazy("Settled: it happened"),
    Choice.DID_NOT_HAPPEN: gettext_lazy("Settled: it did not happen"),
    Choice.RETRY: gettext_lazy("Set to try again"),
    Choice.SUPPLY: gettext_lazy("Given a result"),
    Choice.ROLL_BACK: gettext_lazy("Set to roll back"),
    Choice.FAIL: pgettext_lazy("status of a request", "Given up"),
}
# The same choices mean something else if it is an undoing that is in trouble.
OUTCOMES_OF_UNDOING = {
    Choice.HAPPENED: gettext_lazy("Settled: it was undone"),
    Choice.DID_NOT_HAPPEN: gettext_lazy("Settled: it was not undone"),
    Choice.SUPPLY: gettext_lazy("Undone by hand"),
    Choice.ROLL_BACK: pgettext_lazy("status of a request", "Left in effect"),
    Choice.FAIL: pgettext_lazy("status of a request", "Left in effect"),
}


# What a request and a tranche both have.
TERMS_FIELDS = ("stages", "risk", "timeout", "undo_window", "deadline")
VOTE_FIELDS = ("voters", "voted_for", "group")


class Approval(models.Model):
    """A request for a decision. Its makers caused it, so none of them may check it."""

    id = models.UUIDField(primary_key=True, default=uuid4)
    # A `kinds.Kind`.
    kind = models.TextField()
    status = FSMField(choices=Status.choices, default=Status.PENDING, protected=True)
    summary = TextOrMessageField()
    # One of the classes in subjects.py, as JSON. Read it through the properties below.
    subject = AnyJson()
    reasons = MessageListField()
    # A vote counts only under the digest that it was given for.
    digest = models.TextField()
    makers = ArrayField(models.BigIntegerField())
    # The one user who may answer it, if it is a question for its task's submitter.
    addressee = models.BigIntegerField(null=True)

    stages = AnyJson()
    risk = models.TextField(choices=Risk.choices)
    timeout = models.DurationField()
    undo_window = models.DurationField()
    # Who has voted under this digest, and the group that votes next.
    voters = ArrayField(models.BigIntegerField(), default=list)
    group = AnyText(default="")
    # The absent people for whom deputies have given any of those votes.
    voted_for = ArrayField(models.BigIntegerField(), default=list, db_default=[])
    # When it last passed to another group.
    staged_at = models.DateTimeField(null=True)
    # On the `deadline_clock`, as `attend_at` is.
    deadline = models.DateTimeField()
    # Its next reminder, or else its deadline. None once it is overdue.
    attend_at = models.DateTimeField(null=True)
    # Until then an approval can be recalled, and nothing may act on it.
    binding_at = models.DateTimeField(null=True)
    is_automatic = models.BooleanField(default=False)

    # What the trail files this approval's events under, and repeats in each of them.
    task = models.UUIDField(null=True, db_index=True)
    team = models.TextField(default="", db_default="")
    tool = AnyText(default="")
    retention = models.TextField()
    context = AnyJson(default=dict)
    created_at = models.DateTimeField(db_default=Now())
    closed_at = models.DateTimeField(null=True)
    withdrawn_because = TextOrMessageField(default="", db_default="")

    class Meta:
        indexes = [
            models.Index(fields=["status", "created_at"], name="approval_by_status"),
            models.Index(fields=["created_at"], name="approval_by_age"),
            models.Index(fields=["team", "created_at"], name="approval_by_team"),
            models.Index(fields=["closed_at"], name="approval_by_end"),
            models.Index(
                fields=["deadline"],
                condition=models.Q(status="pending"),
                name="approval_by_deadline",
            ),
            models.Index(
                fields=["attend_at"], condition=models.Q(status="pending"), name="approval_due"
            ),
        ]
        constraints = [
            models.CheckConstraint(
                name="approval_is_closed_unless_pending",
                condition=models.Q(status=Status.PENDING, closed_at__isnull=True)
                | ~models.Q(status=Status.PENDING) & models.Q(closed_at__isnull=False),
            )
        ]

    def __str__(self) -> str:
        return self.summary

    @property
    def role(self) -> str:
        """The role that it takes to decide this request."""
        return KINDS[self.kind].role

    @property
    def step_subject(self) -> StepSubject:
        """What a task's request is about. Only a request for a change has no task."""
        return StepSubject(**self.subject)

    @property
    def policy_subject(self) -> PolicySubject:
        """What a request to change the policy is about."""
        return PolicySubject.from_json(self.subject)

    @property
    def release_subject(self) -> ReleaseSubject:
        """What a request to release the kill switch is about."""
        return ReleaseSubject.from_json(self.subject)

    @property
    def args(self) -> dict[str, Any]:
        """The arguments of the call or of the change, whichever this is about."""
        args: dict[str, Any] = self.subject["args"]
        return args

    @property
    def is_pending(self) -> bool:
        return bool(self.status == Status.PENDING)

    @property
    def is_batch(self) -> bool:
        return self.kind == Kind.BATCH

    @property
    def is_overdue(self) -> bool:
        """Whether it is past its deadline, and goes on waiting."""
        return self.is_pending and self.attend_at is None

    @property
    def terms(self) -> Terms:
        return _terms_of(self)

    @property
    def votes(self) -> "list[Decision]":
        """The approvals that count, because they were given for the request as it is now.

        A vote on a batch goes on counting for its lines when others are dropped or reopened.
        """
        return [
            decision
            for decision in self.decisions.all()
            if decision.choice == Choice.APPROVE
            and (self.is_batch or decision.digest == self.digest)
        ]

    @property
    def closing_decision(self) -> "Decision | None":
        """The decision that closed it. None if it is pending, or if no person closed it."""
        is_undecided = self.status in (Status.PENDING, Status.EXPIRED, Status.WITHDRAWN)
        decisions = [] if is_undecided or self.is_automatic else list(self.decisions.all())
        return decisions[-1] if decisions else None

    @property
    def outcome(self) -> str:
        """What it has come to, in the active language. Its status calls a recall "rejected"."""
        # The last decision on a batch may have been about a few of its lines.
        is_approved_batch = self.is_batch and self.status == Status.APPROVED
        decision = None if is_approved_batch else self.closing_decision
        outcomes = OUTCOMES | OUTCOMES_OF_UNDOING if self.subject.get("is_undo") else OUTCOMES
        by_choice = outcomes.get(Choice(decision.choice)) if decision else None
        return str(by_choice or self.get_status_display())

    @transition(status, source=[Status.PENDING, Status.APPROVED], target=Status.PENDING)
    def reopen(self) -> None:
        self.closed_at = self.binding_at = None
        self.is_automatic = False

    @transition(status, source=Status.APPROVED, target=Status.REJECTED)
    def recall(self) -> None: ...

    @transition(status, source=Status.PENDING, target=Status.SENT_BACK)
    def send_back(self) -> None: ...

    @transition(status, source=Status.PENDING, target=Status.APPROVED)
    def approve(self) -> None: ...

    @transition(status, source=Status.PENDING, target=Status.REJECTED)
    def reject(self) -> None: ...

    @transition(status, source=Status.PENDING, target=Status.ANSWERED)
    def answer(self) -> None: ...

    @transition(status, source=Status.PENDING, target=Status.EXPIRED)
    def expire(self) -> None: ...

    @transition(status, source=Status.PENDING, target=Status.WITHDRAWN)
    def withdraw(self) -> None: ...


class Decision(models.Model):
    """What one checker chose, for the request as it was under one digest."""

    approval = models.ForeignKey(Approval, models.CASCADE, related_name="decisions")
    checker = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    # The absent person whose deputy the checker was, if the decision took that person's groups.
    deputy_for = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+"
    )
    # A `kinds.Choice`.
    choice = models.TextField()
    digest = models.TextField()
    comment = AnyText(default="")
    result = AnyJson(default=None)
    # For a batch: the ids of the tranches that it was about. Another may reach the checker later.
    tranches = ArrayField(models.BigIntegerField(), default=list, db_default=[])
    at = models.DateTimeField(db_default=Now())

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(
                name="one_vote_per_checker",
                fields=["approval", "checker", "digest", "tranches"],
                condition=models.Q(choice="approve"),
            )
        ]
        triggers = [
            # The central promise also holds against a bug in our own Python.
            pgtrigger.Trigger(
                name="no_maker_checks",
                when=pgtrigger.Before,
                operation=pgtrigger.Insert | pgtrigger.Update,
                func="""
                    IF EXISTS (
                        SELECT FROM approvals_approval
                        WHERE id = NEW.approval_id
                            AND ARRAY[NEW.checker_id, NEW.deputy_for_id] && makers
                            AND kind <> 'question' AND NEW.choice <> 'recall'
                    ) THEN
                        RAISE EXCEPTION 'A maker cannot check their own request';
                    END IF;
                    RETURN NEW;
                """,
            )
        ]

    def __str__(self) -> str:
        return f"{self.by} chose {self.choice}"

    @property
    def by(self) -> str:
        """Who decided, such as "clerk", or "deputy for clerk" if a deputy stood in."""
        if self.deputy_for:
            return Decider.DEPUTY_FOR_ABSENT(deputy=self.checker, absent=self.deputy_for)
        return str(self.checker)


class Tranche(models.Model):
    """The lines of a batch that need the same votes, and have had the same ones so far.

    Most of its fields are those of a request, and mean the same.
    """

    approval = models.ForeignKey(Approval, models.CASCADE, related_name="tranches")
    status = models.TextField(choices=Status.choices, default=Status.PENDING)
    stages = AnyJson()
    risk = models.TextField(choices=Risk.choices)
    timeout = models.DurationField()
    undo_window = models.DurationField()
    voters = ArrayField(models.BigIntegerField(), default=list)
    group = AnyText(default="")
    voted_for = ArrayField(models.BigIntegerField(), default=list)
    deadline = models.DateTimeField()
    closed_at = models.DateTimeField(null=True)
    binding_at = models.DateTimeField(null=True)
    is_automatic = models.BooleanField(default=False)
    # Its voters were told that the batch's total would pass these limits. It maps the ground of
    # each limit to the keys under which the limit is passed.
    passed_limits = AnyJson(default=dict)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return describe_stages(self.terms.stages)

    @property
    def terms(self) -> Terms:
        return _terms_of(self)

    @property
    def is_approved(self) -> bool:
        return self.status == Status.APPROVED

    def as_request(self) -> Approval:
        """Return the batch's request as if it had only these lines. Never save it."""
        request = copy(self.approval)
        for name in (*TERMS_FIELDS, *VOTE_FIELDS):
            setattr(request, name, getattr(self, name))
        return request


def _terms_of(asked: Approval | Tranche) -> Terms:
    stages = tuple(Stage(**stage) for stage in asked.stages)
    return Terms(stages, asked.risk, asked.timeout, asked.undo_window)


class Revision(models.Model):
    """What a request said before it was edited or reopened, so that its checkers can compare."""

    approval = models.ForeignKey(Approval, models.CASCADE, related_name="revisions")
    # None if the engine reopened it, because its call or the policy had changed.
    editor = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+"
    )
    args = AnyJson()
    reasons = MessageListField()
    stages = AnyJson()
    replaced_at = models.DateTimeField(db_default=Now())

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{self.approval_id} until {self.replaced_at}"


class Standstill(models.Model):
    """The one row of the `deadline_clock`."""

    id = models.BooleanField(primary_key=True, default=True)
    # How long its earlier stops lasted, in all.
    before = models.DurationField(default=timedelta)
    # When it was stopped, if it is stopped now.
    since = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"{self.before}, and since {self.since}"
