"""`single_request()`: turns a failed HTTP request into a refusal, if it surely had no effect.

1. All that the block sends is recorded (http/traffic.py).
2. If the block raises, the record must prove that its one request was refused or never left.
3. No other block of the same attempt may have had an effect.
4. The error then becomes a `Refusal`. In every other case it passes through as it is.
"""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from agentops.sdk.context import active_step
from agentops.sdk.errors import AuthExpired, Permanent, RateLimited, Refusal, Transient
from agentops.sdk.http import client_errors
from agentops.sdk.http.traffic import Traffic, record_traffic

# By the id of an attempt's CurrentStep: the blocks of that attempt that may have had an effect.
_blocks_by_attempt: dict[int, set[Traffic]] = {}


@contextmanager
def single_request() -> Iterator[None]:
    """Turn a refused connection or a 4xx into a refusal, which says that nothing happened.

    Put it around a tool's one HTTP request. Where it cannot prove that nothing else was sent,
    the error passes through as it is, and the call is in doubt.
    """
    with record_traffic() as traffic:
        blocks = _blocks_of_this_attempt()
        blocks.add(traffic)
        try:
            yield
        except Refusal:
            raise
        except Exception as error:
            proof = next(filter(traffic.proves_harmless, client_errors.causes(error)), None)
            if proof is None or blocks != {traffic} or _is_in_a_tools_own_thread():
                raise
            # An outer block goes on, and may still send something.
            if traffic.depth == 1:
                blocks.remove(traffic)
            raise _as_refusal(error, proof) from error


def _as_refusal(error: Exception, proof: BaseException) -> Refusal:
    """Return the refusal for an error. `proof` is the cause that shows that nothing happened."""
    status = client_errors.status(proof)
    if status is None:
        return Transient(f"no connection: {error}")
    if client_errors.is_rate_limit(proof):
        return RateLimited(str(error), retry_after=client_errors.retry_after(proof))
    kinds: dict[int, type[Refusal]] = {401: AuthExpired, 408: Transient}
    return kinds.get(status, Permanent)(str(error))


def _is_in_a_tools_own_thread() -> bool:
    """Return whether this thread does not know its attempt, and so not what the attempt has sent.

    A thread that a tool starts inherits no context. The main thread runs no attempt: a block
    there is in a script or a unit test.
    """
    is_main = threading.current_thread() is threading.main_thread()
    return active_step.get(None) is None and not is_main


def _blocks_of_this_attempt() -> set[Traffic]:
    """Return the attempt's blocks that may have had an effect. The set ends with it."""
    step = active_step.get(None)
    if step is None:
        return set()
    if id(step) not in _blocks_by_attempt:
        weakref.finalize(step, _blocks_by_attempt.pop, id(step), None)
    return _blocks_by_attempt.setdefault(id(step), set())
