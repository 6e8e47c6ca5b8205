"""Puts a problem to an operator: a call with nothing left to try, or one from `run.escalate`."""

from agentops.engine import approvals, run_methods, steps, unknown_outcomes
from agentops.engine.execution import Execution, park, requeue
from agentops.tasks import choosers, endings, errors
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import Ending, ErrorKind, Step, Task, WaitingFor
from agentops.tasks.wording import StepNote, Term, WaitingNote
from approvals.kinds import Choice, Kind
from approvals.models import Decision, Status
from approvals.reasons import Reason
from audit.messages import joined

# The choices that end the task. During a rollback, `roll_back` passes over this one effect.
ENDINGS: dict[str, Ending] = {Choice.ROLL_BACK: Ending.ROLL_BACK, Choice.FAIL: Ending.FAIL}
# How a step's note names each choice, except for supplying a result.
CHOICES: dict[str, Term] = {
    Choice.RETRY: Term.CHOICE_RETRY,
    Choice.ROLL_BACK: Term.CHOICE_ROLL_BACK,
    Choice.FAIL: Term.CHOICE_FAIL,
}
MAX_REASONS = 30


def escalate_call(execution: Execution, call_steps: list[Step]) -> None:
    """Run the escalation that is the call's last step. The task parks until an operator decides.

    Unless they supply a result, the step fails, and its output is their choice.
    """
    step = call_steps[-1]
    with execution.lock_or_requeue() as task:
        if unknown_outcomes.take_late_success(task, call_steps):
            return
        approval = approvals.latest_request(step)
        if approval is None or approval.status == Status.WITHDRAWN:
            reasons = [reason for each in call_steps[:-1] for reason in _why_it_failed(each)]
            draft = approvals.draft_for_step(task, step, reasons[-MAX_REASONS:])
            approval = approvals.open_request(task, step, Kind.ESCALATION, draft)
        if approval.is_pending:
            park(task, WaitingFor.PERSON, WaitingNote.STUCK(problem=step.summary))
        if not take_supplied_result(task, step):
            _apply_choice(task, call_steps, approval.decisions.get())
        if task.ending != execution.task.ending:
            requeue(task)


def escalate_problem(task: Task, step: Step) -> None:
    """Run the step of `run.escalate`. The task parks until an operator decides."""
    run_methods.start_waiting(step, step.input["problem"], None)
    # Unlike the input, the summary still has its code if the problem is one of our own sentences.
    problem = step.summary
    approval = approvals.latest_request(step)
    if approval is None:
        draft = approvals.draft_for_step(task, step, [problem])
        approval = approvals.open_request(task, step, Kind.ESCALATION, draft)
    if approval.is_pending:
        park(task, WaitingFor.PERSON, WaitingNote.STUCK(problem=problem))
    if take_supplied_result(task, step):
        return
    decision = approval.decisions.get()
    step.note = _note_of(decision)
    if decision.choice in ENDINGS:
        steps.fail(task, step, ErrorKind.STOPPED, problem)
        endings.request_ending(task, ENDINGS[decision.choice], joined([problem, step.note]))
    else:
        steps.succeed(task, step, None)


def take_supplied_result(task: Task, step: Step) -> bool:
    """Finish the step with the result that a person has supplied, and return whether one has."""
    supplied = Decision.objects.filter(approval=step.approval_id, choice=Choice.SUPPLY).first()
    if supplied is None:
        return False
    note = StepNote.UNDONE_BY_HAND if step.undoes_id else StepNote.RESULT_SUPPLIED
    step.note = note(person=supplied.checker)
    if supplied.result is not None:
        choosers.add(task, [supplied.checker_id])
    steps.succeed(task, step, supplied.result, settled_by=supplied.checker.username)
    return True


def _apply_choice(task: Task, call_steps: list[Step], decision: Decision) -> None:
    step, choice = call_steps[-1], decision.choice
    step.output, step.note = choice, _note_of(decision)
    steps.fail_like(task, step, call_steps[-2])
    if not step.undoes_id and choice in ENDINGS:
        error = ErrorText.OPERATOR_ENDED_IT(
            error=errors.text_of(steps.error_for_workflow(call_steps)), note=step.note
        )
        endings.request_ending(task, ENDINGS[choice], error)
    elif choice == Choice.FAIL:
        # During a rollback this means "undo no more".
        ending = Ending.CANCEL if task.ends_as_cancelled else Ending.FAIL
        endings.request_ending(task, ending, task.error)


def _why_it_failed(step: Step) -> list[str]:
    lines: list[str] = [
        Reason.TOOL_ATTEMPT_ENDED(tool=step.tool, number=attempt.number, error=attempt.error)
        for attempt in step.attempts.all()
    ]
    if step.error_kind == ErrorKind.CHECK_FAILED or not lines:
        lines.append(step.note or ErrorText.CALL_FAILED(tool=step.tool, error=step.error))
    return lines


def _note_of(decision: Decision) -> str:
    return StepNote.OPERATOR_CHOSE(person=decision.checker, choice=CHOICES[decision.choice]())
