"""Long polls, which hold neither a thread nor a connection while they wait."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated, TypeVar

from asgiref.sync import sync_to_async
from django.db import connection
from ninja import Query
from ninja.errors import AuthenticationError

from agentops.api.wire import Request, caller_of

Found = TypeVar("Found")

MAX_WAIT_SECONDS = 300
# Most waits are either over at once or long.
SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.02, 0.25
Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS)]


async def read(look: Callable[[], Found]) -> Found:
    def briefly() -> Found:
        try:
            return look()
        finally:
            connection.close()

    return await sync_to_async(briefly)()


async def require_token_still(request: Request) -> None:
    """After a wait, in which it may have been revoked or its user have lost a role."""
    if (caller := await read(lambda: caller_of(request))) is None:
        raise AuthenticationError
    request.auth = caller


async def until(
    look: Callable[[], Found], is_enough: Callable[[Found], bool], seconds: float
) -> Found:
    """What was found last."""
    give_up_at, pause = time.monotonic() + seconds, SHORTEST_PAUSE_SECONDS
    while not is_enough(found := await read(look)) and time.monotonic() < give_up_at:
        await asyncio.sleep(pause)
        pause = min(1.5 * pause, LONGEST_PAUSE_SECONDS)
    return found
