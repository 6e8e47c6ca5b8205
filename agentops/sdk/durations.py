"""Lengths of time, as an option takes them."""

from datetime import timedelta

from agentops.sdk.errors import DefinitionError

Duration = float | timedelta

# Keeps every deadline within what threads can wait for and databases can store.
MAX_SECONDS = 10 * 365 * 24 * 3600


def seconds(duration: Duration, option: str) -> float:
    """Return a duration in seconds. Raises DefinitionError, which names the `option`."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float) or not 0 <= value <= MAX_SECONDS:
        raise DefinitionError(
            f"{option} must be seconds or a timedelta, from zero to ten years; got {duration!r}."
        )
    return float(value)
