from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Actor:
    """Who did something, and by which door."""

    name: str
    via: Literal["console", "api", "command", "engine"]


SERVER = Actor("server", "command")
SYSTEM = Actor("system", "engine")
