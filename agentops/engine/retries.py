"""Decides whether a failed attempt is tried again, and chooses how long to wait first.

1. The error is classified as a `Fault`, such as a rate limit or a timeout.
2. That fault's default, or the tool's own `Retry`, gives the number of tries and the backoff.
3. The wait is at least as long as the other side asked for with Retry-After.
4. An attempt that may have had its effect is retried only if the tool is idempotent.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from agentops.engine.tool_threads import Answer
from agentops.sdk.errors import Refusal
from agentops.sdk.retry import DEFAULT_RETRY, Fault, Retry, classify, retry_after
from agentops.sdk.tools import Tool
from agentops.tasks.models import Outcome, Step, StepStatus

# Another service chooses `retry_after`, and must not be able to put a task away for good.
MAX_RETRY_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class RetryDecision:
    """The outcome of an attempt, and the state that it leaves its step in."""

    outcome: Outcome
    status: StepStatus
    faults: list[str]
    in_doubt: bool = False
    # The time until the next attempt, if there is to be one.
    wait: timedelta | None = None


def decide_retry(
    tool: Tool[..., Any], step: Step, retry: Retry | None, answer: Answer
) -> RetryDecision:
    """Return what an attempt's answer means for its step."""
    outcome = outcome_of(step, answer)
    if outcome == Outcome.SUCCEEDED or answer.error is None:
        return RetryDecision(outcome, StepStatus.SUCCEEDED, step.faults)
    # A refusal speaks only for its own attempt, so it lifts no earlier doubt.
    in_doubt = step.in_doubt or outcome == Outcome.IN_DOUBT
    faults = [*step.faults, classify(answer.error).value]
    wait = choose_wait(faults, retry, answer.error)
    if wait is not None and (not in_doubt or is_idempotent(tool, step)):
        return RetryDecision(outcome, StepStatus.PENDING, faults, in_doubt, wait)
    status = StepStatus.UNKNOWN if in_doubt else StepStatus.FAILED
    return RetryDecision(outcome, status, faults, in_doubt)


def outcome_of(step: Step, answer: Answer) -> Outcome:
    """Return whether the attempt succeeded, surely had no effect, or may have had one."""
    if answer.returned:
        return Outcome.SUCCEEDED
    nothing_happened = isinstance(answer.error, Refusal) or step.effect == "read"
    return Outcome.FAILED if nothing_happened else Outcome.IN_DOUBT


def choose_wait(
    faults: list[str], retry: Retry | None, error: BaseException | None = None
) -> timedelta | None:
    """Return the wait before the next try after these faults, or None if the tries are used up."""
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


def is_idempotent(tool: Tool[..., Any], step: Step) -> bool:
    """Whether the step's idempotency key protects a repeat."""
    # Both, because code that has since become idempotent did not send the first attempt.
    return tool.effect == step.effect == "idempotent"


def key_seconds(tool: Tool[..., Any], step: Step) -> float:
    """Return for how long after its first attempt the step's key makes a repeat harmless."""
    return tool.key_ttl if is_idempotent(tool, step) else 0
