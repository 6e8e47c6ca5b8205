"""What a dry run does in place of a step that would have an effect, ask a person or wait.

Its reads and its requests to models run as usual. Any other step is simulated:

1. If it calls a tool, the gate judges it. A denial fails it, as in a real run.
2. If the original task made the same call, the step gets that call's outcome.
3. Otherwise the dry run ends there, because nobody knows what would have come of it.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import NoReturn

from agentops.engine import steps
from agentops.engine.execution import Execution, requeue
from agentops.guards.gate import Verdict
from agentops.sdk.values import Json, digest
from agentops.tasks import audit_events, endings
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import Ending, ErrorKind, Step, StepStatus, Task, group_by_call
from agentops.tasks.plain_words import reasons_to_show, with_plain_english
from agentops.tasks.wording import StepNote, Summary
from audit.messages import cleaned, joined
from audit.now import Now
from audit.phrases import Phrase
from audit.text import storable

# An agent pauses before it asks again after an unusable reply, so short sleeps are really slept.
# With a bound on their sum, a workflow that polls does not go on for days.
MAX_SECONDS_ASLEEP = 60
# The methods of `Run` that are simulated, with the summary of each.
SUMMARIES: dict[str, Callable[[dict[str, Json]], str]] = {
    "run.sleep": lambda input: Summary.SLEEP_FOR(
        length=Phrase.SECONDS(number=f"{input['seconds']:,g}")
    ),
    "run.wait_for": lambda input: Summary.WAIT_FOR_EVENT(name=input["event"]),
    "run.ask": lambda input: input["question"],
    "run.escalate": lambda input: Summary.WOULD_ASK_OPERATOR(problem=input["problem"]),
    "run.spawn": lambda input: Summary.START_CHILD(workflow=input["workflow"]),
    "run.join": lambda input: Summary.WOULD_JOIN(),
    "run.batch": lambda input: Summary.WOULD_SEND_BATCH(
        count=f"{input['count']:,}", name=input["tool"]
    ),
}
# A call that failed like this was never made or decided, so it has no outcome to use again.
NO_OUTCOME = (ErrorKind.DENIED, ErrorKind.STOPPED, ErrorKind.LOOP_DETECTED, ErrorKind.BREAKER_OPEN)


def simulate_call(execution: Execution, step: Step, verdict: Verdict) -> None:
    """Finish the step of a call that has an effect or needs a review, or end the dry run."""
    has_amount = verdict.facts.amount is not None
    step.simulate()
    with execution.lock_or_requeue() as task:
        if verdict.denials:
            step.status, step.error_kind = StepStatus.FAILED, ErrorKind.DENIED.value
            denial = ErrorText.KIND_DENIED(why=joined(verdict.denials.values()))
            step.error = cleaned(denial, storable)
            _finish(task, step, StepNote.WOULD_BE_DENIED())
            return
        shown = reasons_to_show(list(verdict.reasons.values()), step.input, has_amount)
        reasons = with_plain_english(joined(shown))
        said = StepNote.WOULD_BE_REVIEWED(reasons=reasons) if reasons else StepNote.WOULD_RUN()
        if recorded := _recorded_outcome(execution, step):
            _use(task, step, recorded, said)
        else:
            end_at(task, step, said)


def simulate_method(execution: Execution, task: Task, step: Step) -> None:
    """Finish a locked task's step of a method of `Run`, or end the dry run.

    A step that is left unfinished is to run as usual.
    """
    # With the original's time, the calls that are made from it can be the same too.
    if step.tool not in (*SUMMARIES, "run.now"):
        return
    own_steps = execution.steps[(task.from_step or 1) - 1 :]
    sleeps = (s.input["seconds"] for s in own_steps if s.tool == "run.sleep" and not s.is_simulated)
    is_short_sleep = step.tool == "run.sleep" and sum(sleeps) <= MAX_SECONDS_ASLEEP
    if recorded := _recorded_outcome(execution, step):
        step.summary = recorded.summary
        step.simulate()
        _use(task, step, recorded)
    elif not (step.tool == "run.now" or is_short_sleep):
        step.summary = SUMMARIES[step.tool](step.input)
        end_at(task, step)


def end_at(task: Task, step: Step, verdict: str = "") -> NoReturn:
    """Store the step as the last one of a locked dry run, and end that."""
    step.simulate()
    step.note = StepNote.NOT_RECORDED(verdict=verdict)
    steps.save(step)
    why = ErrorText.DRY_RUN_ENDS_HERE(position=step.position)
    endings.request_ending(task, Ending.CANCEL, why)
    task.move_to_error()
    requeue(task)


def _recorded_outcome(execution: Execution, step: Step) -> Step | None:
    """Return the last step of the original's same call. Each of its calls serves only once."""
    original = Step.objects.filter(task=execution.task.dry_run_of_id, undoes=None)
    calls = group_by_call(original.defer("output", "request").order_by("position"))
    same = [call for call in calls if _is_same(call[0], step)]
    made_before = sum(_is_same(call[0], step) for call in group_by_call(execution.steps)[:-1])
    if not step.begins_a_call or made_before >= len(same):
        return None
    last = same[made_before][-1]
    return last if last.is_finished and last.error_kind not in NO_OUTCOME else None


def _is_same(first: Step, step: Step) -> bool:
    if first.proposal == step.proposal:
        return True
    # One call may spell out a default that the other leaves out.
    return first.tool == step.tool and not first.edits and digest(first.input) == digest(step.input)


def _use(task: Task, step: Step, recorded: Step, verdict: str = "") -> None:
    for field in ("tool", "input", "edits", "status", "output", "error_kind", "error"):
        setattr(step, field, deepcopy(getattr(recorded, field)))
    step.copy_of = recorded.copy_of or recorded.pk
    _finish(task, step, StepNote.RECORDED(position=recorded.position, verdict=verdict))


def _finish(task: Task, step: Step, note: str) -> None:
    """Store a simulated step with its event.

    The event has an action of its own, so that no auditor takes it for a call or a denial.
    """
    step.note, step.finished_at = note, Now()
    steps.save(step)
    body = steps.event_body(step) | {"note": str(step.note)}
    audit_events.record(task, "step.simulated", body, tool=step.tool)
