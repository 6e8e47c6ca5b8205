"""What `run.progress` and `current_step().progress` take."""

import math
from dataclasses import dataclass

MAX_TEXT_CHARS = 500


@dataclass(frozen=True)
class Progress:
    """How far some work is, in words and perhaps in numbers."""

    text: str
    done: float | None
    total: float | None

    @classmethod
    def of(cls, text: object, done: object, total: object) -> "Progress":
        """Make one from whatever was given.

        It never raises, because an error here could fail a tool that has had its effect.
        """
        return cls(str(text)[:MAX_TEXT_CHARS], _as_number(done), _as_number(total))


def _as_number(value: object) -> float | None:
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
