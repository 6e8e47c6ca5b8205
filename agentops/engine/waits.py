"""The steps that `Run` makes. Each either finishes or parks the task, which its caller holds."""

from dataclasses import replace
from datetime import timedelta

from agentops.accounts.models import User
from agentops.engine import review, steps
from agentops.engine.parking import park
from agentops.sdk.durations import spoken
from agentops.sdk.values import digest
from agentops.tasks import choosers
from agentops.tasks.models import Step, Task, WaitingFor
from approvals.terms import Risk, Terms
from audit.now import now


def read_the_time(task: Task, step: Step) -> None:
    step.summary = "Read the time"
    steps.succeed(task, step, now().isoformat())


def note(task: Task, step: Step) -> None:
    step.summary = step.input["text"]
    steps.succeed(task, step, None)


def commit(task: Task, step: Step) -> None:
    step.summary = "Commit: nothing before this is undone"
    task.committed_at = step.position
    task.save(update_fields=["committed_at"])
    steps.succeed(task, step, None)


def sleep(task: Task, step: Step) -> None:
    seconds = step.input["seconds"]
    begin(step, f"Sleep for {spoken(timedelta(seconds=seconds))}", seconds)
    if is_over(step):
        steps.succeed(task, step, None)
    else:
        park(task, WaitingFor.TIMER, step.summary, until=step.due_at)


def wait_for(task: Task, step: Step) -> None:
    name = step.input["event"]
    begin(step, f"Wait for the event {name}", step.input["timeout"])
    untaken = task.deliveries.filter(name=name, is_taken=False).order_by("pk")
    # By when it came, so that a busy worker neither loses it nor lets a late one in.
    if delivery := (untaken.filter(at__lte=step.due_at) if step.due_at else untaken).first():
        delivery.is_taken = True
        delivery.save(update_fields=["is_taken"])
        step.note = f"Sent by {delivery.sender}."
        if delivery.payload is not None:
            senders = User.objects.filter(username=delivery.sender)
            choosers.add(task, senders.values_list("pk", flat=True))
        steps.succeed(task, step, delivery.payload)
    elif is_over(step):
        steps.fail(task, step, "Expired", f"no event {name} came in time")
    else:
        park(task, WaitingFor.EVENT, step.summary, until=step.due_at)


def ask(task: Task, step: Step) -> None:
    begin(step, step.input["question"], None)
    if (approval := review.current(step)) is None:
        draft = review.draft(task, step, ["The task asks."])
        if (timeout := step.input["timeout"]) is not None:
            draft = replace(draft, terms=Terms(risk=Risk.LOW, timeout=timedelta(seconds=timeout)))
        approval = review.ask(task, step, "question", draft)
    if decision := approval.decisions.first():
        # The workflow wrote the options, so whoever picks one has chosen no value of their own.
        if digest(decision.result) not in map(digest, step.input["options"]):
            choosers.add(task, [decision.checker_id])
        steps.succeed(task, step, decision.result, answered_by=decision.checker.username)
    elif approval.is_pending:
        park(task, WaitingFor.PERSON, step.summary)
    else:
        steps.fail(task, step, "Expired", "nobody answered in time")


def begin(step: Step, summary: str, seconds: float | None) -> None:
    """The first time, fix the moment at which the wait ends."""
    if step.pk is None:
        step.summary = summary
        step.due_at = None if seconds is None else now() + timedelta(seconds=seconds)
        steps.save(step)


def is_over(step: Step) -> bool:
    return step.due_at is not None and step.due_at <= now()
