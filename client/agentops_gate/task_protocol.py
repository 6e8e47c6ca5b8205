"""The requests about a task, as generators of the kind that `protocol` describes."""

import hashlib
import json
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote
from uuid import uuid4

import httpx
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

from agentops_gate import tracing
from agentops_gate.errors import GateError, Unreachable
from agentops_gate.protocol import (
    FEW_RETRIES,
    MANY_RETRIES,
    POLL_SECONDS,
    Flow,
    Send,
    deadline_after,
    describe_failure,
    fetch,
    is_temporary,
)

MAX_PLAIN_KEY_CHARS = 255


class TaskState(BaseModel):
    """A task as the server last described it. It also has every other field of the API's task."""

    model_config = ConfigDict(extra="allow")

    id: str
    workflow: str
    state: str
    waiting_for: str | None
    waiting_note: str | None
    result: Any
    error: str | None
    finished_at: str | None
    # The id of the task that goes on with its work, if it has continued as new.
    continued_as: str | None = None

    @property
    def is_final(self) -> bool:
        return self.finished_at is not None


@dataclass(frozen=True)
class Question:
    """What a task asks a person."""

    id: str
    text: str
    options: list[Any]
    # It binds the answer to this very question.
    digest: str


@dataclass(frozen=True)
class Event:
    """One event of a task's stream. `name` is step, text, progress, waiting or end."""

    name: str
    id: str
    data: dict[str, Any]


class _Approval(BaseModel):
    id: str
    kind: str
    status: str
    args: dict[str, Any]
    digest: str


class _Approvals(BaseModel):
    items: list[_Approval]


def submit(workflow: str, input: Any, key: str | None, options: dict[str, Any]) -> Flow[TaskState]:
    """Start a task, or find the one that this key has started."""
    body = _as_json({"workflow": workflow, "input": input} | options)
    request = Send("POST", "/tasks", body, _key_header(key) | tracing.headers())
    try:
        return (yield from fetch(request, FEW_RETRIES, TaskState))
    except Unreachable as error:
        advice = "The task may or may not have started. With a key, it is safe to submit it again."
        raise Unreachable(f"{error} {advice}") from None


def get(id: str) -> Flow[TaskState]:
    """Return the task as it is now."""
    return fetch(Send("GET", _path(id)), FEW_RETRIES, TaskState)


def latest(id: str) -> Flow[TaskState]:
    """Return the task as it is now, or if it has continued as new, its chain's latest task."""
    return fetch(Send("GET", f"{_path(id)}?follow=true"), FEW_RETRIES, TaskState)


def wait(id: str, timeout: float | None) -> Flow[TaskState]:
    """Return what `latest` does, once that is final or else after these seconds."""
    give_up_at = deadline_after(timeout)
    while True:
        seconds = min(max(give_up_at - time.monotonic(), 0), POLL_SECONDS)
        request = Send("GET", f"{_path(id)}?wait={seconds:.3f}&follow=true")
        task = yield from fetch(request, _pauses_until(give_up_at), TaskState)
        if task.is_final or time.monotonic() >= give_up_at:
            return task


def send_event(id: str, name: str, payload: Any, key: str | None) -> Flow[TaskState]:
    """Send the task an event, once for each key."""
    path = f"{_path(id)}/events/{quote(name, safe='')}"
    return fetch(Send("POST", path, _as_json(payload), _key_header(key)), FEW_RETRIES, TaskState)


def cancel(id: str, reason: str, rollback: bool) -> Flow[TaskState]:
    """Ask for the task to be cancelled."""
    body = {"reason": reason, "rollback": rollback}
    return fetch(Send("POST", f"{_path(id)}/cancel", body), FEW_RETRIES, TaskState)


def question(id: str) -> Flow[Question | None]:
    """Return the question that the task, or its chain's latest, is asking, if there is one."""
    id = (yield from latest(id)).id
    request = Send("GET", f"/approvals?status=pending&task={quote(id, safe='')}")
    for each in (yield from fetch(request, FEW_RETRIES, _Approvals)).items:
        if each.kind == "question":
            return Question(each.id, each.args["question"], each.args["options"], each.digest)
    return None


def answer(id: str, value: Any, asked: Question | None) -> Flow[TaskState]:
    """Answer this question, or else the one that the task is asking now."""
    if (asked := asked or (yield from question(id))) is None:
        raise GateError(f"The task {id} is not asking a question.")
    body = {"decision": "answer", "digest": asked.digest, "result": _as_json(value)}
    # It is not sent twice, because the second would be refused if the first had arrived.
    yield from fetch(Send("POST", f"/approvals/{asked.id}/decisions", body), [], _Approval)
    return (yield from latest(id))


class StreamReader:
    """Reads a task's events from one connection after another, with none lost or doubled."""

    def __init__(self, id: str, after: str) -> None:
        self._path, self._last_id = f"{_path(id)}/stream", after
        self._fields: dict[str, str] = {}
        self._last_event: Event | None = None
        self._pauses = iter(MANY_RETRIES)
        self.has_ended = False

    def request(self) -> Send:
        """Return the request for the next connection."""
        self._fields = {}
        return Send("GET", self._path, headers={"Last-Event-ID": self._last_id})

    def raise_unless_temporary(self, response: httpx.Response) -> None:
        """Raise GateError, unless it is worth connecting again after this error."""
        if not is_temporary(response):
            raise GateError(describe_failure(response))

    def read(self, line: str) -> Event | None:
        """Take one line, and return the event that it completes."""
        if line:
            name, _, value = line.partition(": ")
            self._fields[name] = value
            return None
        fields, self._fields = self._fields, {}
        self._pauses = iter(MANY_RETRIES)
        if "data" not in fields:
            return None
        event = Event(fields["event"], fields["id"], json.loads(fields["data"]))
        # The server repeats the present wait to each new connection.
        is_repeat, self._last_event = event == self._last_event, event
        self._last_id, self.has_ended = event.id, event.name == "end"
        return None if is_repeat else event

    def pause(self) -> float:
        """Return the seconds to wait before connecting again. Raises Unreachable in the end."""
        if (seconds := next(self._pauses, None)) is None:
            raise Unreachable(f"AgentOps does not answer. The last event was {self._last_id!r}.")
        return seconds


def _path(id: str) -> str:
    return f"/tasks/{quote(str(id), safe='')}"


def _pauses_until(give_up_at: float) -> list[float]:
    left = give_up_at - time.monotonic()
    return [pause for n, pause in enumerate(MANY_RETRIES) if sum(MANY_RETRIES[: n + 1]) < left]


def _key_header(key: str | None) -> dict[str, str]:
    """Without a key, a random one makes it safe to send the request again."""
    key = uuid4().hex if key is None else str(key)
    if not key:
        raise GateError("A key cannot be empty. Leave it out, or give one that names this work.")
    # A key that a header can hold is sent as it is, so that it is the same as through curl.
    is_plain = key.isascii() and key.isprintable() and key == key.strip()
    if not (is_plain and len(key) <= MAX_PLAIN_KEY_CHARS):
        key = hashlib.sha256(ascii(key).encode()).hexdigest()
    return {"Idempotency-Key": key}


def _as_json(value: Any) -> Any:
    try:
        return to_jsonable_python(value)
    except ValueError as error:
        raise GateError(f"Nothing was sent, because a value is no JSON: {error}") from None
