"""Carries the protocol's steps out, in a thread or in an event loop."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import httpx

from agentops_gate.calls import Call, GoAhead, running
from agentops_gate.protocol import POLL_SECONDS, Execute, Result, Send, Sleep, Steps

TIMEOUT = httpx.Timeout(10, connect=3)
WHILE_POLLING = httpx.Timeout(POLL_SECONDS + 10, connect=3)


class Transport:
    def __init__(self, url: str, token: str) -> None:
        self._options: dict[str, Any] = {
            "base_url": f"{url.strip().rstrip('/')}/api/v1",
            "headers": {"Authorization": f"Bearer {token.strip()}"},
            # Loading the certificates is most of what a new client costs.
            "verify": httpx.create_ssl_context(),
            # Each waiting call holds a connection.
            "limits": httpx.Limits(max_connections=None, keepalive_expiry=2),
        }
        self._client = httpx.Client(**self._options)

    def drive(self, steps: Steps[Result], execute: Callable[[Call], Any] | None = None) -> Result:
        resume, value = cast(Any, steps.send), None
        while True:
            try:
                step = resume(value)
            except StopIteration as end:
                return cast(Result, end.value)
            try:
                if isinstance(step, Send):
                    value = self._client.request(**_request(step))
                elif isinstance(step, Sleep):
                    time.sleep(step.seconds)
                elif execute:
                    with _under(step):
                        value = execute(step.call)
                resume = steps.send
            except BaseException as error:
                resume, value = steps.throw, cast(Any, error)

    async def adrive(
        self, steps: Steps[Result], execute: Callable[[Call], Awaitable[Any]] | None = None
    ) -> Result:
        resume, value = cast(Any, steps.send), None
        # Its own, because a client cannot pass from one event loop to another.
        async with httpx.AsyncClient(**self._options) as client:
            while True:
                try:
                    step = resume(value)
                except StopIteration as end:
                    return cast(Result, end.value)
                try:
                    if isinstance(step, Send):
                        value = await client.request(**_request(step))
                    elif isinstance(step, Sleep):
                        await asyncio.sleep(step.seconds)
                    elif execute:
                        with _under(step):
                            value = await execute(step.call)
                    resume = steps.send
                except BaseException as error:
                    resume, value = steps.throw, cast(Any, error)


def _request(step: Send) -> dict[str, Any]:
    # Written here, because httpx refuses NaN and lone surrogates, which the server can store.
    content = None if step.body is None else json.dumps(step.body)
    return {
        "method": step.method,
        "url": step.path,
        "content": content,
        "headers": step.headers | {"Content-Type": "application/json"},
        "timeout": WHILE_POLLING if step.method == "GET" else TIMEOUT,
    }


@contextmanager
def _under(step: Execute) -> Iterator[None]:
    outer = running.set(cast(GoAhead, step.call.go_ahead))
    try:
        yield
    finally:
        running.reset(outer)
