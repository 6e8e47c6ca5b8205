from django.core.exceptions import ValidationError

from agentops.accounts.callers import Caller

MAX_REASON_CHARS = 2000


def checked_reason(reason: str, *, required: bool = True) -> str:
    """What a person gives as the reason for an action."""
    if not (reason := reason.strip()) and required:
        raise ValidationError("Give a reason; it is shown to everyone and kept in the trail.")
    if len(reason) > MAX_REASON_CHARS:
        raise ValidationError(f"A reason may have up to {MAX_REASON_CHARS:,} characters.")
    return reason


def signed(done: str, caller: Caller, reason: str) -> str:
    return f"{done} by {caller.actor.name}" + (f": {reason}" if reason else ".")
