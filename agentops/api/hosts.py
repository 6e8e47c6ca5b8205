"""The routes under /host, through which another application runs the tools that it hosts.

A process polls until there is work, claims one call, makes it, and reports what came of it. The
claim never waits, so the process can tell by its own clock how much of the call's time is left.
"""

from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

from ninja import Field, Router, Schema

from agentops.api import long_polling
from agentops.api.auth import Bearer, Request
from agentops.api.schemas import Body
from agentops.engine import host_claims, hosted_calls
from agentops.engine.hosted_calls import Failure, Report
from agentops.sdk.errors import MAX_ERROR_CHARS, Unstorable
from agentops.sdk.values import Json
from agentops.tasks import hosts, trace_context
from agentops.tasks.models import HostCall
from audit.now import now

router = Router(tags=["hosts"])

MAX_FUNCTIONS = 2000
Name = Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]


class Process(Body):
    process: Name = Field(description="A name that no other process has had")
    functions: list[Name] = Field(max_length=MAX_FUNCTIONS, description="Those that it serves")


class PollIn(Process):
    # Its heartbeat has to outlast the wait.
    wait: float = Field(0, ge=0, le=hosts.ALIVE_FOR.total_seconds() / 2)


class PollOut(Schema):
    has_work: bool
    declared: list[str] = Field(description="The functions that the server expects of this host")


class HostClaimIn(Process):
    claimant: Name = Field(description="Random, and new for each claim")


class HostCallOut(Schema):
    id: UUID
    function: str
    args: Json = Field(validation_alias="arguments")
    task: UUID = Field(validation_alias="task_id")
    metadata: Json = Field(validation_alias="task.metadata")
    attempt: int
    idempotency_key: str
    deadline: datetime
    timeout: float
    seconds_left: float
    traceparent: str = Field(description="The span for its own to nest under. Empty without traces")

    resolve_seconds_left = staticmethod(lambda call: (call.deadline - now()).total_seconds())

    @staticmethod
    def resolve_traceparent(call: HostCall) -> str:
        # The attempt that a hook is about may never start, so a hook goes under the step.
        attempt = None if call.is_hook else call.attempt
        return trace_context.traceparent(call.task, call.position, attempt)


class HostClaimOut(Schema):
    call: HostCallOut | None


class HostReportIn(Body):
    result: Json = None
    failure: Failure | None = None
    error: str = ""
    retry_after: float | None = Field(None, ge=0, allow_inf_nan=False)


@router.post("/poll", response=PollOut)
def poll(request: Request, payload: PollIn) -> dict[str, Any]:
    """Says that the process is alive. With `wait`, answers as soon as there is a call to claim."""
    name = request.auth.actor.name
    key = hosted_calls.key_of(name)
    process = host_claims.process_name(request.auth, payload.process)
    declared = hosts.declared().get(name, [])
    # A repeat must not bring back a process that has said meanwhile that it is stopping.
    if declared and not long_polling.state_of(request).is_repeat:
        hosts.beat(name, process, payload.functions)
    # Read first, so that an offer which is made in between is noticed.
    version = host_claims.read_versions([key])[key]
    has_work = host_claims.offers(request.auth, payload.functions).exists()
    if not has_work:
        long_polling.repeat_on_offer(request, key, version, payload.wait)
    return {"has_work": has_work, "declared": declared}


@router.post("/claim", response=HostClaimOut)
def claim(request: Request, payload: HostClaimIn) -> dict[str, HostCall | None]:
    """Gives a call that the process is to make now, or null."""
    return {"call": host_claims.claim(request.auth, **dict(payload))}


# Never throttled: the call has been made, and a refusal would leave its outcome unknown.
@router.post("/calls/{uuid:id}/report", response={204: None}, auth=Bearer(throttle=False))
def report_hosted_call(request: Request, id: UUID, payload: HostReportIn) -> None:
    """Without a `failure`, the function has returned `result`."""
    result, failure, error = payload.result, payload.failure, payload.error
    if isinstance(result, Unstorable):
        result, failure, error = None, failure or Failure.LOST_RESULT, error or str(result)
    elif error and failure is None:
        failure = Failure.OTHER
    report = Report(
        result=result,
        failure=failure,
        error=error[:MAX_ERROR_CHARS],
        retry_after=payload.retry_after,
    )
    host_claims.report(request.auth, id, report)
