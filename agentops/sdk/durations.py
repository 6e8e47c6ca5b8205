"""Lengths of time: as an option takes them, and as people read them."""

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


def format_duration(duration: timedelta) -> str:
    """Return a duration rounded to one unit, such as "2.5 h"."""
    value = max(duration.total_seconds(), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if value >= size:
            decimals = 1 if value < 10 * size else None
            return f"{round(value / size, decimals):g} {unit}"
    return f"{value * 1000:.0f} ms" if value >= 0.001 else "< 1 ms"
