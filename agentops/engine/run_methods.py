"""The steps that the methods of `Run` make, such as `sleep`, `ask`, `spawn` and `join`.

Each function gets the locked task and its step. It either finishes the step or parks the task, and
is called again whenever the task is woken.
"""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from agentops.accounts import teams, users
from agentops.accounts.models import User
from agentops.engine import approvals, steps
from agentops.engine.execution import Execution, park
from agentops.sdk import registry
from agentops.sdk.errors import StepFailed
from agentops.sdk.questions import SUBMITTER
from agentops.sdk.run import Child
from agentops.sdk.values import digest
from agentops.tasks import audit_events, choosers, endings, family
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import (
    FINAL,
    LARGE_FIELDS,
    ErrorKind,
    Inheritance,
    State,
    Step,
    Task,
    WaitingFor,
)
from agentops.tasks.submit import related_task, save_and_queue
from agentops.tasks.wording import ReportLine, StepNote, Summary, WaitingNote
from approvals.kinds import Kind
from approvals.models import Status
from approvals.reasons import Reason
from approvals.requests import Draft
from approvals.terms import Risk, Stage, Terms
from audit.messages import joined
from audit.now import now
from audit.phrases import duration_message
from audit.text import folded

# Ends a workflow that spawns itself without end.
MAX_GENERATIONS = 10
MAX_ERRORS_SHOWN = 3


def read_the_time(task: Task, step: Step) -> None:
    """Store the current time, so that every replay sees the same one."""
    step.summary = Summary.READ_THE_TIME()
    steps.succeed(task, step, now().isoformat())


def note(task: Task, step: Step) -> None:
    """Leave a line in the task's timeline and trail."""
    step.summary = step.input["text"]
    steps.succeed(task, step, None)


def commit(task: Task, step: Step) -> None:
    """Mark the point that a rollback does not go past."""
    step.summary = Summary.COMMIT_EFFECTS()
    task.committed_at = step.position
    task.save(update_fields=["committed_at"])
    steps.succeed(task, step, None)


def patched(task: Task, step: Step) -> None:
    """Store that the task takes the new way at a `run.patched`."""
    step.summary = Summary.TAKE_NEW_CODE(name=step.input["name"])
    steps.succeed(task, step, None)


def sleep(task: Task, step: Step) -> None:
    """Park the task until the time has passed."""
    seconds = step.input["seconds"]
    start_waiting(
        step, Summary.SLEEP_FOR(length=duration_message(timedelta(seconds=seconds))), seconds
    )
    if not _is_time_up(step):
        park(task, WaitingFor.TIMER, step.summary, until=step.due_at)
    steps.succeed(task, step, None)


def wait_for(task: Task, step: Step) -> None:
    """Take the oldest event of this name that was sent to the task, or park until one comes."""
    name = step.input["event"]
    start_waiting(step, Summary.WAIT_FOR_EVENT(name=name), step.input["timeout"])
    untaken = task.deliveries.filter(name=name, is_taken=False).order_by("pk")
    # By when it came, so that a busy worker neither loses it nor lets a late one in.
    if delivery := (untaken.filter(at__lte=step.due_at) if step.due_at else untaken).first():
        delivery.is_taken = True
        delivery.save(update_fields=["is_taken"])
        step.note = StepNote.SENT_BY(person=delivery.sender)
        if delivery.payload is not None:
            senders = User.objects.filter(username=delivery.sender)
            choosers.add(task, senders.values_list("pk", flat=True))
        steps.succeed(task, step, delivery.payload)
    elif _is_time_up(step):
        steps.fail(task, step, ErrorKind.EXPIRED, ErrorText.NO_EVENT_IN_TIME(name=name))
    else:
        park(task, WaitingFor.EVENT, step.summary, until=step.due_at)


def ask(task: Task, step: Step) -> None:
    """Put a question to people, and park until one of them answers."""
    start_waiting(step, step.input["question"], None)
    approval = approvals.latest_request(step)
    # It was withdrawn because of a deploy, and the code that asks it is back.
    if approval is None or approval.status == Status.WITHDRAWN:
        approval = approvals.open_request(task, step, Kind.QUESTION, _draft_question(task, step))
    if decision := approval.decisions.first():
        # The workflow wrote the options, so whoever picks one has chosen no value of their own.
        if digest(decision.result) not in map(digest, step.input["options"]):
            choosers.add(task, filter(None, [decision.checker_id, decision.deputy_for_id]))
        steps.succeed(task, step, decision.result, answered_by=decision.checker.username)
    elif approval.is_pending:
        park(task, WaitingFor.PERSON, step.summary)
    else:
        steps.fail(task, step, ErrorKind.EXPIRED, ErrorText.NOBODY_ANSWERED())


def _draft_question(task: Task, step: Step) -> Draft:
    draft, terms = approvals.draft_for_step(task, step, [Reason.TASK_ASKS()]), Terms()
    if (timeout := step.input["timeout"]) is not None:
        terms = Terms(risk=Risk.LOW, timeout=timedelta(seconds=timeout))
    who = folded(step.input.get("who", "")).strip()
    if who != SUBMITTER:
        return replace(draft, terms=replace(terms, stages=(Stage(who),)))
    # The server, a schedule and the service user answer nothing, so reviewers are asked instead.
    if task.submitted_by_id is None or users.name_of(task.submitted_by_id) == users.SERVICE_NAME:
        return replace(draft, terms=terms)
    context = draft.context | {"addressee": users.name_of(task.submitted_by_id)}
    return replace(draft, terms=terms, addressee=task.submitted_by_id, context=context)


def spawn(task: Task, step: Step) -> None:
    """Start a child task, which has its parent's team. Its id is the step's result."""
    step.summary = Summary.START_CHILD(workflow=step.input["workflow"])
    if task.parent_id and len(family.ancestor_ids(task.pk)) + 1 >= MAX_GENERATIONS:
        steps.fail(task, step, ErrorKind.TOO_DEEP, ErrorText.NESTED_TOO_DEEP(depth=MAX_GENERATIONS))
        return
    all_teams, workflow = teams.current(), step.input["workflow"]
    if not all_teams.may_use(all_teams.of_workflow(workflow), task.team, task.workflows):
        steps.fail(task, step, ErrorKind.DENIED, Reason.OTHER_TEAMS_WORKFLOW(workflow=workflow))
        return
    lineage = {task.workflow: str(task.pk)} | task.lineage
    child = related_task(task, **step.input, parent=task, lineage=lineage, spawned_at=step.position)
    if without_waiting := task.inherited and task.inheritance.tasks_without_waiting:
        # Or a workflow could run away by spawning and continuing in turn.
        child.inherited = Inheritance(tasks_without_waiting=without_waiting).to_json()
    child.known_secrets = sorted(audit_events.secrets_of(task))
    save_and_queue(child, parent=str(task.pk))
    steps.succeed(task, step, str(child.pk), child=str(child.pk))


def join(task: Task, step: Step) -> None:
    """Park until the children have ended, and cancel those that are still open at the timeout.

    The checkpoint has each child's error, or None. The results stay with the children.
    """
    ids = family.latest_runs(step.input["children"])
    wording = Summary.JOIN_CHILDREN if len(ids) > 1 else Summary.JOIN_ONE_CHILD
    start_waiting(step, wording(count=len(ids)), step.input["timeout"])
    children = task.children.filter(pk__in=ids).defer(*LARGE_FIELDS)
    still_open = children.exclude(state__in=FINAL)
    if is_time_up := _is_time_up(step):
        for child in still_open.order_by("spawned_at").select_for_update(no_key=True):
            endings.cancel_for_join_timeout(child)
    if still_open.exists():
        # Past the timeout too: the parent must not replace an effect that may yet stand.
        park(task, WaitingFor.CHILDREN, step.summary, until=None if is_time_up else step.due_at)
    audit_events.store_secrets(
        task, (secret for child in children for secret in child.known_secrets)
    )
    choosers.add(task, (user for child in children for user in child.choosers))
    errors = {str(c.pk): None if c.state == State.COMPLETED else c.error for c in children}
    steps.succeed(task, step, [errors.get(id, "It is no child of this task.") for id in ids])


def fill_in_children(
    execution: Execution, children: list[Child], errors: list[str | None]
) -> list[str]:
    """Give each joined child its result or its error. Returns the notes that degrade the parent."""
    ids = family.latest_runs([child.id for child in children])
    tasks = Task.objects.filter(pk__in=ids)
    by_id = {str(task.pk): task for task in tasks.only("workflow", "result", "degraded", "error")}
    notes: list[str] = []
    for child, id, error in zip(children, ids, errors, strict=True):
        # The workflow gets plain text, also before the checkpoint has been read back.
        child.error, name = error and str(error), f"{child.workflow} {child.id[:8]}"
        if error is None:
            task = by_id[id]
            child.result = decode_task_result(execution, task)
            notes += [ReportLine.CHILD_DEGRADED(child=name, note=note) for note in task.degraded]
        else:
            # The checkpoint has only the English, and the child's own row may have its code too.
            is_same = id in by_id and by_id[id].error == error
            shown = by_id[id].error if is_same else error
            notes.append(ReportLine.CHILD_DID_NOT_COMPLETE(child=name, error=shown))
    return notes


def require_enough_children(children: list[Child], at_least: int, position: int) -> None:
    """Raise StepFailed if fewer than `at_least` of the joined children have completed."""
    errors = [child.error for child in children if child.error is not None]
    if (completed := len(children) - len(errors)) < at_least:
        tally = ErrorText.TOO_FEW_CHILDREN(
            completed=completed, count=len(children), needed=at_least
        )
        message = joined([tally, *errors[:MAX_ERRORS_SHOWN]])
        raise StepFailed(message, tool="run.join", kind="TooFew", position=position)


def decode_task_result(execution: Execution, task: Task) -> Any:
    """Return another task's result as its workflow's annotation describes it."""
    with execution.decoding(WaitingNote.TASK_RESULT_DOES_NOT_FIT, task=task):
        return registry.workflows[task.workflow].signature.decode_result(task.result)


def start_waiting(step: Step, summary: str, seconds: float | None) -> None:
    """Store a new step with the moment at which its wait ends. A stored step keeps its own."""
    if step.pk is None:
        step.summary = summary
        step.due_at = None if seconds is None else now() + timedelta(seconds=seconds)
        steps.save(step)


def _is_time_up(step: Step) -> bool:
    return step.due_at is not None and step.due_at <= now()
