"""A call with nothing left to try, put to an operator."""

from agentops.engine import outcomes, review, steps, waits
from agentops.engine.parking import park
from agentops.engine.turn import Turn
from agentops.tasks import choosers, wishes
from agentops.tasks.models import Ending, Step, Task, WaitingFor
from approvals.models import Decision, Status

# The choices that end the task. During a rollback, `roll_back` passes over this one effect.
ENDINGS = {"roll_back": Ending.ROLL_BACK, "fail": Ending.FAIL}
MAX_REASONS = 30


def escalate(turn: Turn, call: list[Step]) -> None:
    """The escalation is the call's last step. Unless it supplies a result, its output is why."""
    step = call[-1]
    with turn.advancing() as task:
        if outcomes.take_late_success(task, call):
            return
        approval = review.current(step)
        if approval is None or approval.status == Status.WITHDRAWN:
            reasons = [reason for each in call[:-1] for reason in _account(each)]
            approval = review.ask(
                task, step, "escalation", review.draft(task, step, reasons[-MAX_REASONS:])
            )
        if approval.is_pending:
            park(task, WaitingFor.PERSON, f"Stuck: {step.summary}")
        else:
            _apply(task, call, approval.decisions.get())
    if task.ending != turn.task.ending:
        turn.requeue()


def call_for_help(task: Task, step: Step) -> None:
    """The step of `run.escalate`."""
    problem = step.input["problem"]
    waits.begin(step, problem, None)
    approval = review.current(step) or review.ask(
        task, step, "escalation", review.draft(task, step, [problem])
    )
    if approval.is_pending:
        park(task, WaitingFor.PERSON, f"Stuck: {problem}")
    elif not take_supplied(task, step):
        decision = approval.decisions.get()
        step.note = _chose(decision)
        if decision.choice in ENDINGS:
            steps.fail(task, step, "Stopped", problem)
            wishes.end(task, ENDINGS[decision.choice], f"{problem} {step.note}")
        else:
            steps.succeed(task, step, None)


def take_supplied(task: Task, step: Step) -> bool:
    """A result that a person has supplied counts even if the task has been cancelled since."""
    supplied = Decision.objects.filter(approval=step.approval_id, choice="supply").first()
    if supplied:
        did = "undid it by hand" if step.undoes_id else "supplied the result"
        step.note = f"{supplied.checker} {did}."
        if supplied.result is not None:
            choosers.add(task, [supplied.checker_id])
        steps.succeed(task, step, supplied.result, settled_by=supplied.checker.username)
    return supplied is not None


def _account(step: Step) -> list[str]:
    lines = [f"{step.tool}: {line}" for line in steps.tried(step)]
    if step.error_kind == steps.CHECK_FAILED or not lines:
        lines.append(step.note or f"{step.tool}: {step.error}")
    return lines


def _chose(decision: Decision) -> str:
    return f"{decision.checker} chose to {decision.choice.replace('_', ' ')}."


def _apply(task: Task, call: list[Step], decision: Decision) -> None:
    step, choice = call[-1], decision.choice
    if take_supplied(task, step):
        return
    step.output, step.note = choice, _chose(decision)
    steps.fail_as(task, step, call[-2])
    if not step.undoes_id and choice in ENDINGS:
        wishes.end(task, ENDINGS[choice], f"{steps.failure(call)}. {step.note}")
    elif choice == "fail":
        wishes.end(task, Ending.CANCEL if task.is_cancelled else Ending.FAIL, task.error)
