"""Who has to decide a request, by when, and what follows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from django.db import models
from django.utils.translation import gettext, gettext_lazy, pgettext

DEFAULT_TIMEOUT = timedelta(hours=24)


class Risk(models.TextChoices):
    """What happens to a request that nobody decides in time, mildest first. Never an approval."""

    LOW = "low", gettext_lazy("it is skipped")
    MEDIUM = "medium", gettext_lazy("it goes on waiting, overdue")
    HIGH = "high", gettext_lazy("its task is rolled back")


@dataclass(frozen=True)
class Stage:
    """A number of approvals that are needed from one group."""

    # Empty for anyone with the role.
    group: str = ""
    count: int = 1

    def __str__(self) -> str:
        if self.group:
            return gettext("{count} from {group}").format(count=self.count, group=self.group)
        return gettext("any {count}").format(count=self.count)


def describe_stages(stages: Iterable[Stage]) -> str:
    """Return stages in the active language, such as "2 from finance, then any 1"."""
    return pgettext("between the stages of a request", ", then ").join(map(str, stages))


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
