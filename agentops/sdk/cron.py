"""The `schedule` of a workflow: a cron line in a time zone."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from agentops.sdk.errors import DefinitionError, suggest


class Cron:
    """When a scheduled workflow runs. Each of those moments is a slot, given here in UTC."""

    def __init__(self, owner: str, expression: str, timezone: str) -> None:
        try:
            self.zone = ZoneInfo(timezone)
        except (KeyError, ValueError, OSError):
            hint = suggest(timezone, available_timezones())
            raise DefinitionError(f"{owner}: unknown timezone {timezone!r}. {hint}") from None
        self.expression = " ".join(str(expression).split())
        try:
            self.next_after(datetime.now(UTC))
        except (CronSimError, StopIteration) as error:
            raise DefinitionError(
                f'{owner}: schedule is a cron line such as "30 7 * * mon-fri"; '
                f"got {expression!r}. {str(error) or 'It never comes'}."
            ) from None

    def __str__(self) -> str:
        return f"{self.expression} {self.zone}"

    def next_after(self, moment: datetime) -> datetime:
        """Return the first slot after this moment."""
        # When clocks go back, an hour comes twice, and cronsim may first give a past slot.
        return next(slot for slot in self._slots(moment) if slot > moment)

    def latest(self, moment: datetime) -> datetime:
        """Return the last slot that is not after this moment."""
        # In that same hour, cronsim may go back too far, so we walk forward again.
        earlier = next(self._slots(moment, reverse=True))
        return max([earlier, *takewhile(lambda slot: slot <= moment, self._slots(earlier))])

    def _slots(self, start: datetime, *, reverse: bool = False) -> Iterator[datetime]:
        slots = CronSim(self.expression, start.astimezone(self.zone), reverse)
        return (slot.astimezone(UTC) for slot in slots)
