"""The errors that a gated call raises, and those that a tool may raise."""

from agentops_gate.calls import Call


class GateError(Exception):
    """The tool did not run here."""


class Unreachable(GateError):
    """The server gave no usable answer."""


class Refused(GateError):
    """The call is over without a result. `call.status` says how, such as "rejected"."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.call = call

    def __str__(self) -> str:
        return str(self.call)


class Undecided(GateError):
    """The call was still open when the wait ran out. Its key asks for the same call again."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.call = call

    def __str__(self) -> str:
        return f"{self.call} See {self.call.url}"


class NotDone(Exception):
    """Raised by a tool to say that nothing happened. After any other error an operator is asked."""

    # It speaks only for the tool that raised it. A gated tool around that one may have acted first.
    is_reported = False


class Permanent(NotDone):
    """Raised by a hosted tool: nothing happened, and it is not to be tried again."""


class Transient(NotDone):
    """Raised by a hosted tool: nothing happened, and it may be tried again after `retry_after`."""

    retry_after: float | None = None

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after


class RateLimited(Transient):
    """Raised by a hosted tool: nothing happened, because there were too many requests."""


class AuthExpired(NotDone):
    """Raised by a hosted tool: nothing happened, because its credentials were refused."""
