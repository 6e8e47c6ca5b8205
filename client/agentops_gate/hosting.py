"""`Host`, which runs in this process the tools that an AgentOps app declares with `host=`.

One thread asks for work, and only while a further call has room to run:

1. It polls until the server has a call for one of this host's functions.
2. It claims one call. The server checks the kill switch and the limits at that moment.
3. A new thread runs the function, and reports what came of it until the server has that.

On SIGTERM nothing more is claimed, and `serve` returns once the running calls are reported.
"""

import inspect
import logging
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar, overload

from pydantic import BaseModel

from agentops_gate import hosted_functions, protocol, tracing
from agentops_gate.calls import active_go_ahead
from agentops_gate.errors import GateError, Unreachable
from agentops_gate.event_loop import EventLoop
from agentops_gate.hosted_functions import HostedCall, HostedTool, Report
from agentops_gate.protocol import FEW_RETRIES, MANY_RETRIES, Send
from agentops_gate.transport import Transport

logger = logging.getLogger("agentops_gate")

P = ParamSpec("P")
R = TypeVar("R")

# The server counts a host as away after three times this.
POLL_SECONDS = 10
RETRY_SECONDS = 1
# The pause after a claim that got nothing. It doubles while that goes on.
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.02, 0.5
# Python cannot stop a function, so one that is past its deadline only gives up its place.
MAX_OVERDUE_CALLS = 100
# A function's answer exists only here, so reporting it is tried for about ten minutes.
REPORT_RETRIES = [*MANY_RETRIES, *[30] * 18]
# With less of its time left, a healthy function would time out, and leave its outcome unknown.
MIN_SHARE_OF_TIMEOUT = 1 / 2

_event_loop = EventLoop("host's event loop")


class _Polled(BaseModel):
    has_work: bool
    declared: list[str]


class _Claimed(BaseModel):
    call: HostedCall | None


class Host:
    """The hosted tools of one process. `Gate.host` makes one."""

    def __init__(self, transport: Transport | None = None) -> None:
        self.transport = transport
        self.functions: dict[str, Callable[..., Any]] = {}
        self._stopping = threading.Event()

    @overload
    def tool(self, fn: Callable[P, R], /, *, name: str = "") -> HostedTool[P, R]: ...
    @overload
    def tool(self, /, *, name: str = "") -> Callable[[Callable[P, R]], HostedTool[P, R]]: ...
    def tool(self, fn: Any = None, /, *, name: str = "") -> Any:
        """Serve a function as the tool of the same name, which the AgentOps app declares."""
        if fn is None:
            return partial(self.tool, name=name)
        return HostedTool(fn, name or fn.__name__, self.functions)

    def serve(self, threads: int = 8) -> None:
        """Run up to `threads` calls at once, until SIGTERM, Ctrl-C or `stop`.

        Raises GateError if the server refuses this host. It waits for one that does not answer.
        """
        if self.transport is None:
            raise GateError("This host has no server. Make it with Gate().host().")
        if not self.functions:
            raise GateError("This host has no tools. Declare them with @host.tool before serving.")
        if threads < 1:
            raise ValueError(f"threads must be at least 1; got {threads}.")
        with _stopping_on_signals(self.stop):
            _Server(self, self.transport, threads, self._stopping).serve()
        self._stopping = threading.Event()

    def stop(self) -> None:
        """Have `serve` claim nothing more, and return once the running calls are reported."""
        self._stopping.set()

    def run(self, fn: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Call one function, in the thread of its call. A subclass may prepare that thread."""
        value = fn(**arguments)
        return _event_loop.run(value) if inspect.isawaitable(value) else value


class _Server:
    """One run of `Host.serve`."""

    def __init__(
        self, host: Host, transport: Transport, threads: int, stopping: threading.Event
    ) -> None:
        self.host, self.transport, self.stopping = host, transport, stopping
        # A restarted container has the same host name and process id.
        self.process = f"{socket.gethostname()[:100]}:{os.getpid()}:{secrets.token_hex(2)}"
        self.threads, self.pause = threads, MIN_PAUSE_SECONDS
        self.call_has_ended = threading.Event()
        self.calls: list[_RunningCall] = []
        # It is held from a claim until its call has a thread, so that stopping loses none.
        self.claiming = threading.Lock()
        self.refusal: BaseException | None = None
        self.declared: list[str] | None = None

    def serve(self) -> None:
        # In a thread, so that stopping need not wait for a poll.
        threading.Thread(target=self._ask_for_work, name="host", daemon=True).start()
        # A signal that lands on another thread is handled only once this one wakes.
        while not self.stopping.wait(0.2):
            pass
        with self.claiming:
            running = [call for call in self.calls if call.is_alive()]
        logger.info("Stopping. Calls that are still running: %d", len(running))
        with suppress(GateError):
            self._poll([], wait=0)
        for call in running:
            call.finish()
        if self.refusal:
            raise self.refusal

    def _ask_for_work(self) -> None:
        is_reachable = True
        while not self.stopping.is_set():
            try:
                self._take_calls()
                is_reachable = True
            except Unreachable as error:
                if is_reachable:
                    logger.warning("This host cannot ask for work, and keeps trying. %s", error)
                is_reachable = False
                self.stopping.wait(RETRY_SECONDS)
            except Exception as error:
                self.refusal = error
                self.stopping.set()

    def _take_calls(self) -> None:
        """Poll once, and claim calls while there are any and there is room for them."""
        self.call_has_ended.clear()
        if not self._has_room():
            self.call_has_ended.wait(RETRY_SECONDS)
        if self.stopping.is_set():
            return
        # A host that is busy polls too, or it would count as away. One that is stuck is away.
        is_stuck = sum(call.is_overdue for call in self.calls) >= MAX_OVERDUE_CALLS
        # The first answer comes at once, for what it declares.
        wait = POLL_SECONDS if self._has_room() and self.declared is not None else 0
        polled = self._poll([] if is_stuck else list(self.host.functions), wait)
        self._compare_with(polled.declared)
        poll_again_at = time.monotonic() + POLL_SECONDS
        while polled.has_work and self._has_room() and time.monotonic() < poll_again_at:
            if not self._claim():
                time.sleep(self.pause)
                self.pause = min(2 * self.pause, MAX_PAUSE_SECONDS)
                return
            self.pause = MIN_PAUSE_SECONDS

    def _has_room(self) -> bool:
        open_calls = [call for call in self.calls if not call.has_ended]
        overdue = sum(call.is_overdue for call in open_calls)
        return len(open_calls) - overdue < self.threads and overdue < MAX_OVERDUE_CALLS

    def _poll(self, functions: list[str], wait: float) -> _Polled:
        body = {"process": self.process, "functions": functions, "wait": wait}
        request = Send("POST", "/host/poll", body, is_poll=bool(wait))
        return self.transport.drive(protocol.fetch(request, [], _Polled))

    def _compare_with(self, declared: list[str]) -> None:
        """Say how the two sides differ, at the start and after each deploy of the server."""
        if declared == self.declared:
            return
        self.declared, own = declared, self.host.functions.keys()
        logger.info("Serving: %s", ", ".join(sorted(own & declared)) or "nothing")
        if unknown := sorted(own - declared):
            advice = "Declare each in the AgentOps app, with this token's user as its host."
            logger.warning("AgentOps will never call %s. %s", ", ".join(unknown), advice)
        if missing := sorted(declared - own):
            logger.warning("This process does not serve %s.", ", ".join(missing))

    def _claim(self) -> bool:
        """Claim a call and start it, and return whether there was one."""
        body = {"process": self.process, "functions": list(self.host.functions)}
        request = Send("POST", "/host/claim", body | {"claimant": secrets.token_hex(16)})
        with self.claiming:
            if self.stopping.is_set():
                return False
            sent_at = time.monotonic()
            flow = protocol.fetch(request, [*FEW_RETRIES, 1, 2], _Claimed)
            if (call := self.transport.drive(flow).call) is None:
                return False
            running = _RunningCall(self, call, sent_at + call.seconds_left)
            self.calls = [*(each for each in self.calls if not each.has_ended), running]
            running.start()
        return True


class _RunningCall(threading.Thread):
    """Runs one claimed call, and reports what came of it."""

    def __init__(self, server: _Server, call: HostedCall, give_up_at: float) -> None:
        """`give_up_at` is on the monotonic clock, and passes no later than the call's deadline."""
        # A function that never returns must not keep the process from exiting.
        super().__init__(name=call.function, daemon=True)
        self.server, self.call, self.give_up_at = server, call, give_up_at
        self.has_answer = threading.Event()
        self.has_ended = False

    @property
    def is_overdue(self) -> bool:
        return not self.has_answer.is_set() and time.monotonic() > self.give_up_at

    def run(self) -> None:
        try:
            report = self._call_function()
            self.has_answer.set()
            request = Send("POST", f"/host/calls/{self.call.id}/report", report)
            self.server.transport.drive(protocol.send(request, REPORT_RETRIES))
        except GateError as error:
            logger.error("%s has ended, but is not reported. %s", self.call.function, error)
        finally:
            self.has_ended = True
            self.server.call_has_ended.set()

    def finish(self) -> None:
        """Wait for the call and its report, unless it is still running at its deadline."""
        if self.has_answer.wait(self.give_up_at - time.monotonic()):
            self.join()
        else:
            logger.error("%s is past its deadline, and is left behind.", self.call.function)

    def _call_function(self) -> Report:
        call, fn = self.call, self.server.host.functions[self.call.function]
        try:
            arguments = hosted_functions.arguments_for(fn, call)
        except Exception as error:  # Also the app's own validators.
            logger.error("The arguments of %s do not fit this host's: %s", call.function, error)
            problem = f"its arguments do not fit the host's function: {error}"
            return {"failure": "permanent", "error": problem[: protocol.MAX_ERROR_CHARS]}
        # A process that was frozen may find that the call has since been made by another.
        if self.give_up_at - time.monotonic() < call.timeout * MIN_SHARE_OF_TIMEOUT:
            return {"failure": "not_called"}
        active_go_ahead.set(call)
        try:
            with tracing.under(call.traceparent):
                value = self.server.host.run(fn, arguments)
        except BaseException as error:  # SystemExit too: it ends a call, not the host.
            return hosted_functions.report_of_error(call, error)
        return hosted_functions.report_of_result(call, value)


@contextmanager
def _stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` at the first SIGTERM or Ctrl-C. A second one does what it did before."""
    # Python lets only the main thread handle signals.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    before = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle(*_: object) -> None:
        restore()
        # Not here, because the interrupted code may be holding the lock that this takes.
        threading.Thread(target=stop).start()

    for number in numbers:
        signal.signal(number, handle)
    try:
        yield
    finally:
        restore()
