"""What an attempt's answer means for its step."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from agentops.engine.calling import Answer
from agentops.sdk.errors import RateLimited, Refusal, Transient
from agentops.sdk.tools import Tool
from agentops.tasks.models import Outcome, Step, StepStatus

# Another service chooses `retry_after`, and must not be able to put a task away for good.
MAX_RETRY_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Sequel:
    outcome: Outcome
    status: StepStatus
    in_doubt: bool = False
    pause: timedelta | None = None


def sequel(tool: Tool[..., Any], step: Step, answer: Answer) -> Sequel:
    if answer.returned:
        return Sequel(Outcome.SUCCEEDED, StepStatus.SUCCEEDED)
    refused = isinstance(answer.error, Refusal)
    outcome = Outcome.FAILED if refused or step.effect == "read" else Outcome.IN_DOUBT
    # A refusal speaks only for its own attempt, so it lifts no earlier doubt.
    in_doubt = step.in_doubt or outcome == Outcome.IN_DOUBT
    worth_retrying = not refused or isinstance(answer.error, Transient)
    if (
        worth_retrying
        and step.tries < tool.retry.attempts
        and (not in_doubt or repeatable(tool, step))
    ):
        return Sequel(outcome, StepStatus.PENDING, in_doubt, _pause(tool, step, answer))
    return Sequel(outcome, StepStatus.UNKNOWN if in_doubt else StepStatus.FAILED, in_doubt)


def repeatable(tool: Tool[..., Any], step: Step) -> bool:
    # Both, because code that has since become idempotent did not send the first attempt.
    return tool.effect == step.effect == "idempotent"


def _pause(tool: Tool[..., Any], step: Step, answer: Answer) -> timedelta:
    seconds = tool.retry.pause_after(step.tries)
    if isinstance(answer.error, RateLimited) and answer.error.retry_after:
        seconds = max(seconds, min(answer.error.retry_after, MAX_RETRY_AFTER_SECONDS))
    return timedelta(seconds=seconds)
