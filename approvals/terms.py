"""Who has to decide a request, by when, and what follows."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from django.db import models

DEFAULT_TIMEOUT = timedelta(hours=24)


class Risk(models.TextChoices):
    """What silence leads to, from the mildest up. It never approves."""

    LOW = "low", "it is skipped"
    MEDIUM = "medium", "it goes on waiting, overdue"
    HIGH = "high", "its task is rolled back"


@dataclass(frozen=True)
class Stage:
    # Empty for anyone with the role.
    group: str = ""
    count: int = 1

    def __str__(self) -> str:
        return f"{self.count} from {self.group}" if self.group else f"any {self.count}"


@dataclass(frozen=True)
class Terms:
    stages: tuple[Stage, ...] = (Stage(),)
    risk: str = Risk.MEDIUM.value
    timeout: timedelta = DEFAULT_TIMEOUT
    undo_window: timedelta = timedelta()

    def satisfy(self, wanted: "Terms") -> bool:
        """Whether the votes that these terms take would do for those too."""
        seats, needed = self.seats(), wanted.seats()
        in_groups = all(seats[group] >= count for group, count in needed.items() if group)
        return in_groups and seats.total() >= needed.total()

    def seats(self, votes: int = 0) -> Counter[str]:
        """The people still needed from each group, after so many votes."""
        return Counter(self.queue()[votes:])

    def queue(self) -> list[str]:
        """The group of each vote, in order."""
        return [stage.group for stage in self.stages for _ in range(stage.count)]
