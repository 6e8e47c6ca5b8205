"""`Task` and `AsyncTask`, through which an application follows a task and acts on it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any, Self

import httpx
from pydantic import PrivateAttr

from agentops_gate import task_protocol
from agentops_gate.task_protocol import Event, Question, StreamReader, TaskState
from agentops_gate.transport import Transport


class _Connected(TaskState):
    _transport: Transport = PrivateAttr()

    @classmethod
    def of(cls, state: TaskState, transport: Transport) -> Self:
        """Return a task that has this state, and asks this server."""
        task = cls(**dict(state))
        task._transport = transport
        return task

    def _update(self, state: TaskState) -> Self:
        for name, value in state:
            setattr(self, name, value)
        return self

    def _update_at_end(self, event: Event) -> Event:
        if event.name == "end":
            self._update(TaskState(**event.data))
        return event


class Task(_Connected):
    """A task on the server. A method that returns it has brought its fields up to date.

    If the task has continued as new, such a method makes this the latest task of its chain.
    """

    def refresh(self) -> Self:
        """Read it again."""
        return self._update(self._transport.drive(task_protocol.latest(self.id)))

    def wait(self, timeout: float | None = None) -> Self:
        """Return once it is final, or after `timeout` seconds. `is_final` tells which."""
        return self._update(self._transport.drive(task_protocol.wait(self.id, timeout)))

    def send(self, event: str, payload: Any = None, *, key: str | None = None) -> Self:
        """Send it an event, for its `run.wait_for`. An event with a key is sent only once."""
        flow = task_protocol.send_event(self.id, event, payload, key)
        return self._update(self._transport.drive(flow))

    def question(self) -> Question | None:
        """Return the question that it is asking, if it is asking one."""
        return self._transport.drive(task_protocol.question(self.id))

    def answer(self, value: Any, question: Question | None = None) -> Self:
        """Answer its question. With `question`, no later one can get the answer in its place."""
        return self._update(self._transport.drive(task_protocol.answer(self.id, value, question)))

    def cancel(self, reason: str = "", *, rollback: bool = True) -> Self:
        """Have it cancelled, and its effects undone unless `rollback` is false."""
        return self._update(self._transport.drive(task_protocol.cancel(self.id, reason, rollback)))

    def stream(self, after: str = "") -> Iterator[Event]:
        """Yield its events until it ends: all of them, or those after the one with this id."""
        reader = StreamReader(self.id, after)
        while True:
            with (
                suppress(httpx.TransportError),
                self._transport.stream(reader.request()) as response,
            ):
                if not response.is_success:
                    response.read()
                    reader.raise_unless_temporary(response)
                else:
                    for line in response.iter_lines():
                        if event := reader.read(line):
                            yield self._update_at_end(event)
            if reader.has_ended:
                return
            time.sleep(reader.pause())


class AsyncTask(_Connected):
    """The same as `Task`, with methods to await."""

    async def refresh(self) -> Self:
        return self._update(await self._transport.adrive(task_protocol.latest(self.id)))

    async def wait(self, timeout: float | None = None) -> Self:
        return self._update(await self._transport.adrive(task_protocol.wait(self.id, timeout)))

    async def send(self, event: str, payload: Any = None, *, key: str | None = None) -> Self:
        flow = task_protocol.send_event(self.id, event, payload, key)
        return self._update(await self._transport.adrive(flow))

    async def question(self) -> Question | None:
        return await self._transport.adrive(task_protocol.question(self.id))

    async def answer(self, value: Any, question: Question | None = None) -> Self:
        flow = task_protocol.answer(self.id, value, question)
        return self._update(await self._transport.adrive(flow))

    async def cancel(self, reason: str = "", *, rollback: bool = True) -> Self:
        flow = task_protocol.cancel(self.id, reason, rollback)
        return self._update(await self._transport.adrive(flow))

    async def stream(self, after: str = "") -> AsyncIterator[Event]:
        reader = StreamReader(self.id, after)
        while True:
            with suppress(httpx.TransportError):
                async with self._transport.astream(reader.request()) as response:
                    if not response.is_success:
                        await response.aread()
                        reader.raise_unless_temporary(response)
                    else:
                        async for line in response.aiter_lines():
                            if event := reader.read(line):
                                yield self._update_at_end(event)
            if reader.has_ended:
                return
            await asyncio.sleep(reader.pause())
