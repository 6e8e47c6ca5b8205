"""Who has to decide a request, by when, and what follows."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from django.db import models

DEFAULT_TIMEOUT = timedelta(hours=24)


class Risk(models.TextChoices):
    """What happens to a request that nobody decides in time, mildest first. None approves it."""

    LOW = "low", "it is skipped"
    MEDIUM = "medium", "it goes on waiting, overdue"
    HIGH = "high", "its task is rolled back"


@dataclass(frozen=True)
class Stage:
    """A number of approvals that are needed from one group."""

    # Empty for anyone with the role.
    group: str = ""
    count: int = 1

    def __str__(self) -> str:
        return f"{self.count} from {self.group}" if self.group else f"any {self.count}"


@dataclass(frozen=True)
class Terms:
    """The stages of a request, its deadline, and how long an approval can be recalled."""

    stages: tuple[Stage, ...] = (Stage(),)
    risk: str = Risk.MEDIUM.value
    timeout: timedelta = DEFAULT_TIMEOUT
    undo_window: timedelta = timedelta()

    def satisfy(self, wanted: "Terms") -> bool:
        """Whether the votes that these terms need would also be enough for the `wanted` terms."""
        seats, needed = self.seats(), wanted.seats()
        in_groups = all(seats[group] >= count for group, count in needed.items() if group)
        return in_groups and seats.total() >= needed.total()

    def seats(self, votes: int = 0) -> Counter[str]:
        """Return how many people are still needed from each group, after this many votes."""
        return Counter(self.queue()[votes:])

    def queue(self) -> list[str]:
        """Return the group that has to give each vote, in order."""
        return [stage.group for stage in self.stages for _ in range(stage.count)]
