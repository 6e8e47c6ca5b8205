"""Takes a coding agent's tool call through the server's protocol: propose, claim and report.

Before the tool:

1. If an earlier try of the same call was left waiting, take that up. Otherwise propose the call.
2. Wait for its reviewers, for as long as the hook may.
3. Claim the go-ahead. The server gives it once, so one approval serves one run.

After the tool, report what the agent says of it. An agent says nothing of a tool that its user
declined or interrupted. When the turn or the session ends, such a call is reported as unknown.
"""

import json
import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from agentops_gate.hooks.agents import Moment
from agentops_gate.hooks.events import Event, digest
from agentops_gate.hooks.notes import Notes
from agentops_gate.hooks.server import Server, ServerError

Call = dict[str, Any]

POLL_SECONDS = 20
RETRY_SECONDS = 0.5
# An approved call is queued for a moment before it is ready, which is no reason to give up.
QUEUE_SECONDS = 3
WAITING = {"queued", "pending"}
TURNED_DOWN = {"rejected", "sent_back", "denied"}
NEVER_REPORTED = (
    "Its agent went on without saying whether it ran. It may have been declined or interrupted."
)


class Blocked(Exception):
    """The tool must not run. The message is for the model."""


class Session:
    """The calls of one session of a coding agent."""

    def __init__(self, server: Server, event: Event, hook_name: str) -> None:
        self._server, self._event = server, event
        session = digest(server.url, server.token, hook_name, event.session)
        # The proposals that have no answer yet, by what they would do.
        self._waiting = Notes(session, "waiting")
        # The calls that have a go-ahead and no report, by the agent's id for the tool's run.
        self._running = Notes(session, "running")
        self._claimant = os.urandom(16).hex()
        self._has_proposed = False

    def ask(self, wait: int) -> str:
        """Return the reviewers' comments once the tool may run. Raises Blocked and ServerError."""
        event, give_up_at = self._event, time.monotonic() + wait
        run, name = digest(event.tool_use), self._name_of(event.args)
        call = self._take_up(name) or self._propose(name)
        while not call["go_ahead"]:
            call = self._wait(call, give_up_at)
            if call["status"] in ("running", "succeeded") and not self._has_proposed:
                # It was that of a parallel run, so this one needs a call of its own.
                call = self._propose(name)
                continue
            if call["status"] != "ready":
                raise Blocked(self._why_not(call, name))
            if self._differs(call):
                raise Blocked(self._offer_edit(call, name))
            call = self._claim(call)
        self._waiting.remove(name)
        note = {"id": call["id"], "attempt": call["go_ahead"]["attempt"]}
        if self._differs(call):
            self._send_report(
                note, {"error": "It was edited after its agent asked.", "not_done": True}
            )
            raise Blocked("A reviewer has just changed this call. Try it again.")
        self._running.write(run, note | {"may_outlive_turn": event.may_outlive_turn})
        return _comments(call)

    def report(self) -> None:
        """Report what the agent says of a tool, if that had a go-ahead. Raises ServerError."""
        run = digest(self._event.tool_use)
        if note := self._running.read(run):
            note["report"] = self._event.report(secret=self._server.token)
            # If the server is away, the end of the turn sends it again.
            self._running.write(run, note)
            self._finish(run, note)

    def report_the_rest(self) -> None:
        """Report the calls that the ended turn or session has left. Raises ServerError."""
        is_over = self._event.moment == Moment.SESSION_ENDED
        self._running.remove_old()
        for run in self._running.names():
            note = self._running.read(run)
            if note and (is_over or "report" in note or not note["may_outlive_turn"]):
                self._finish(run, note)

    def _name_of(self, args: dict[str, Any]) -> str:
        # With the file as it is now, since the approval of a write is that of a diff.
        return digest(self._event.tool, args, self._event.folder, self._event.about_file())

    def _differs(self, call: Call) -> bool:
        """Whether the call on the server differs from the one that the agent is about to make."""
        return bool((call["tool"], call["args"]) != (self._event.tool, self._event.args))

    def _take_up(self, name: str) -> Call | None:
        """Return the call of an earlier try, unless it has been used or has lapsed."""
        if (note := self._waiting.read(name)) is None:
            return None
        try:
            call = self._post("/calls", note["proposal"], note["key"])
        except ServerError as error:
            if error.is_temporary:
                raise
            return None
        return call if call["status"] in {"ready", "held", *WAITING, *TURNED_DOWN} else None

    def _propose(self, name: str) -> Call:
        proposal, key = self._event.proposal(), os.urandom(16).hex()
        if old := proposal["metadata"].get("old_content"):
            proposal["metadata"]["old_content"] = old.replace(self._server.token, "[token]")
        self._has_proposed = True
        # The note comes first, because the hook may be killed before the server has answered.
        self._waiting.write(name, {"proposal": proposal, "key": key})
        call = self._post("/calls", proposal | {"claimant": self._claimant}, key)
        if call["status"] == "held":
            # Nobody has approved it, so nothing is lost. Left open, it would look like work that
            # a release sets going.
            self._post(
                f"/tasks/{call['id']}/cancel", {"reason": "Its agent was told not to run it."}
            )
            self._waiting.remove(name)
            raise Blocked(_why_held(call))
        return call

    def _wait(self, call: Call, give_up_at: float) -> Call:
        """Return the call once it no longer waits, or when the time is up."""
        while call["status"] in WAITING:
            extra = QUEUE_SECONDS if call["status"] == "queued" else 0
            if (left := give_up_at + extra - time.monotonic()) <= 0:
                break
            seconds = min(POLL_SECONDS, math.ceil(left))
            call = _with_retry(partial(self._server.poll, f"/calls/{call['id']}", seconds))
        return call

    def _claim(self, call: Call) -> Call:
        try:
            return self._post(f"/calls/{call['id']}/claim", {"claimant": self._claimant})
        except ServerError as error:
            if error.status != 409:
                raise
        # It has just been held, or a parallel run of the same call was quicker.
        time.sleep(RETRY_SECONDS)
        return self._server.poll(f"/calls/{call['id']}", 0)

    def _why_not(self, call: Call, name: str) -> str:
        if call["status"] in WAITING:
            return (
                f"This call has not run. It waits for a person at {call['url']} . Once it is "
                "approved, make exactly the same call again. Do not try to do it in another way."
            )
        if call["status"] == "held":
            return _why_held(call)
        self._waiting.remove(name)
        if call["status"] in ("running", "succeeded"):
            return "Another run of the same call has used its approval."
        status = call["status"].replace("_", " ")
        return f"This call has not run: it is {status}. {call['detail']} {_comments(call)}"

    def _offer_edit(self, call: Call, name: str) -> str:
        """Keep the approval for the edited call, and return the words that tell the model of it.

        The hook could rewrite the tool's input instead. But an agent that ignored that part of the
        answer would run the call as it was.
        """
        if note := self._waiting.read(name):
            self._waiting.write(self._name_of(call["args"]), note)
        return (
            f"This call has not run, because a reviewer changed it. {_comments(call)} You may call "
            f"{call['tool']} once with exactly this: {json.dumps(call['args'], ensure_ascii=False)}"
        )

    def _finish(self, run: str, note: dict[str, Any]) -> None:
        self._send_report(note, note.get("report", {"error": NEVER_REPORTED}))
        self._running.remove(run)

    def _send_report(self, note: dict[str, Any], report: dict[str, Any]) -> None:
        try:
            self._post(f"/calls/{note['id']}/report", report | {"attempt": note["attempt"]})
        except ServerError as error:
            # These are about this one report, so sending it again would not help.
            if error.status not in (403, 404, 409, 413, 422):
                raise

    def _post(self, path: str, body: dict[str, Any], key: str = "") -> Call:
        return _with_retry(partial(self._server.post, path, body, key))


def _with_retry(request: Callable[[], Call]) -> Call:
    """Make a request, and make it once more if it fails quickly for a reason that may pass."""
    started = time.monotonic()
    try:
        return request()
    except ServerError as error:
        if not error.is_temporary or time.monotonic() - started > QUEUE_SECONDS:
            raise
    time.sleep(RETRY_SECONDS)
    return request()


def _why_held(call: Call) -> str:
    return f"This call has not run. {call['detail']} Stop, and tell your user."


def _comments(call: Call) -> str:
    # The detail of a rejected call already ends with the comment that came with the rejection.
    unsaid = [each for each in call["comments"] if not call["detail"].endswith(f": {each}")]
    return " ".join(f"The reviewer's comment: {comment}" for comment in unsaid)
