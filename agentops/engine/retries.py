"""What an attempt's answer means for its step."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from agentops.engine.calling import Answer
from agentops.sdk.errors import Refusal
from agentops.sdk.faults import DEFAULT_RETRY, Fault, classify, retry_after
from agentops.sdk.retry import Retry
from agentops.sdk.tools import Tool
from agentops.tasks.models import Outcome, Step, StepStatus

# Another service chooses `retry_after`, and must not be able to put a task away for good.
MAX_RETRY_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Sequel:
    outcome: Outcome
    status: StepStatus
    faults: list[str]
    in_doubt: bool = False
    pause: timedelta | None = None


def sequel(tool: Tool[..., Any], step: Step, retry: Retry | None, answer: Answer) -> Sequel:
    if answer.returned or answer.error is None:
        return Sequel(Outcome.SUCCEEDED, StepStatus.SUCCEEDED, step.faults)
    nothing_happened = isinstance(answer.error, Refusal) or step.effect == "read"
    outcome = Outcome.FAILED if nothing_happened else Outcome.IN_DOUBT
    # A refusal speaks only for its own attempt, so it lifts no earlier doubt.
    in_doubt = step.in_doubt or not nothing_happened
    faults = [*step.faults, classify(answer.error).value]
    wait = pause(faults, retry, answer.error)
    if wait is not None and (not in_doubt or repeatable(tool, step)):
        return Sequel(outcome, StepStatus.PENDING, faults, in_doubt, wait)
    return Sequel(outcome, StepStatus.UNKNOWN if in_doubt else StepStatus.FAILED, faults, in_doubt)


def pause(
    faults: list[str], retry: Retry | None, error: BaseException | None = None
) -> timedelta | None:
    """The wait before the next try, after these faults. None if there is to be no next try."""
    fault = Fault(faults[-1])
    # By default each kind has a count of its own. A Retry counts all of them together.
    rule, count = DEFAULT_RETRY[fault], faults.count(fault)
    if retry and len(faults) >= retry.attempts:
        return None
    if retry and fault not in (Fault.PERMANENT, Fault.CREDENTIALS):
        rule, count = retry, len(faults)
    if count >= rule.attempts:
        return None
    asked = min(retry_after(error), MAX_RETRY_AFTER_SECONDS) if error else 0
    return timedelta(seconds=max(rule.pause_after(count), asked))


def repeatable(tool: Tool[..., Any], step: Step) -> bool:
    # Both, because code that has since become idempotent did not send the first attempt.
    return tool.effect == step.effect == "idempotent"


def key_seconds(tool: Tool[..., Any], step: Step) -> float:
    """For how long after its first attempt the step's key makes a repeat harmless."""
    return tool.key_ttl if repeatable(tool, step) else 0
