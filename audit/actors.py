"""Who an event says did something."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Actor:
    """Who did something, and through which interface."""

    name: str
    via: Literal["console", "api", "command", "engine"]
    token_id: int | None = None

    @property
    def details(self) -> dict[str, int]:
        """What is added to the body of each of this actor's events."""
        return {"token_id": self.token_id} if self.token_id else {}


SERVER = Actor("server", "command")
SYSTEM = Actor("system", "engine")
