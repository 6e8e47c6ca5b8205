"""The errors that a gated call raises, and the one that a tool may raise."""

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
