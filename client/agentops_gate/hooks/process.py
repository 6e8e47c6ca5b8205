"""One run of the hook: read the event, act on it, answer and exit.

A coding agent runs the tool if its hook crashes or takes too long. So the work is done in a second
thread, and the main thread answers "no" unless that has said "yes" in time.
"""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from agentops_gate.hooks.agents import AGENTS, CURSOR, Moment
from agentops_gate.hooks.calls import Blocked, Session
from agentops_gate.hooks.events import Event, InvalidEvent
from agentops_gate.hooks.server import Server, ServerError

# The hook ends this long after its wait at the latest, whatever it is doing.
GRACE_SECONDS = 10
MAX_EVENT_BYTES = 64 * 2**20
# All three agents block the tool on this exit code. On any other they go on.
EXIT_BLOCKING = 2


class Run:
    """The work of one run, and what has come of it so far."""

    def __init__(self, hook_name: str, wait: int) -> None:
        self.hook_name, self.wait = hook_name, wait
        self.agent = AGENTS[hook_name]
        # An event that cannot be read may be one that asks.
        self.moment = Moment.BEFORE_TOOL
        self.remarks = ""
        # None only once all of the work has succeeded.
        self.problem: str | None = self._failure("the hook was stopped, or its time ran out")

    def work(self) -> None:
        try:
            self._act_on(self._read_event())
            self.problem = None
        except Blocked as blocked:
            self.problem = str(blocked).strip()
        except InvalidEvent as error:
            self.problem = self._failure(f"the hook's input is odd: {error}")
        except ServerError as error:
            self.problem = self._failure(str(error))
        except Exception as error:
            self.problem = self._failure(f"the hook failed with {type(error).__name__}: {error}")

    def answer(self) -> None:
        """Write the answer for the agent."""
        problem = self.problem
        if self.moment == Moment.BEFORE_TOOL:
            agent = self.agent
            answer = (
                agent.yes(self.remarks) if problem is None else agent.no(f"AgentOps: {problem}")
            )
            print(json.dumps(answer), flush=True)
            return
        if problem:
            # There is nothing left to block. Exit code 2 would keep the turn from ending.
            print(f"AgentOps: {problem}", file=sys.stderr, flush=True)
        print("{}", flush=True)

    def _read_event(self) -> Event:
        sent = sys.stdin.buffer.read(MAX_EVENT_BYTES + 1)
        if len(sent) > MAX_EVENT_BYTES:
            raise InvalidEvent(f"it is over {MAX_EVENT_BYTES:,} bytes")
        try:
            fields = json.loads(sent)
        except ValueError:
            raise InvalidEvent("it is not JSON") from None
        if not isinstance(fields, dict):
            raise InvalidEvent("it is not a JSON object")
        if "cursor_version" in fields:
            # Cursor can also run the hooks that it finds in Claude Code's settings.
            self.agent = CURSOR
        return Event(self.agent, fields)

    def _act_on(self, event: Event) -> None:
        self.moment = event.moment
        session = Session(Server(), event, self.hook_name)
        if event.moment == Moment.BEFORE_TOOL:
            self.remarks = session.ask(self.wait)
        elif event.moment in (Moment.TURN_ENDED, Moment.SESSION_ENDED):
            session.report_the_rest()
        else:
            session.report()

    def _failure(self, cause: str) -> str:
        cause = cause.removesuffix(".")
        if self.moment == Moment.BEFORE_TOOL:
            return f"This call has not run, because it could not be checked: {cause}."
        return f"A call could not be reported: {cause}."


def run(hook_name: str, wait: int) -> NoReturn:
    """Answer the event on standard input, and exit."""
    code = EXIT_BLOCKING
    try:
        hook = Run(hook_name, wait)
        worker = threading.Thread(target=hook.work, daemon=True)
        with suppress(KeyboardInterrupt):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            worker.start()
            worker.join(wait + GRACE_SECONDS)
        hook.answer()
        code = 0
    finally:
        # An ordinary exit could hang or abort while the other thread is still reading.
        os._exit(code)
