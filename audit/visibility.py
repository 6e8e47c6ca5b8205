"""Which teams' rows a reader may see. Tasks, approvals and events all have a `team` column."""

from dataclasses import dataclass

from django.db.models import Q

# Everyone sees what belongs to no team.
NO_TEAM = ""
# What concerns all teams, such as their policy, is filed under this. Only overseers see it.
ALL_TEAMS = "*"


@dataclass(frozen=True)
class Visibility:
    """The teams whose work can be seen, besides the work of no team."""

    # None stands for every team.
    names: frozenset[str] | None

    @classmethod
    def of(cls, *names: str) -> "Visibility":
        """Return what a member of just these teams sees."""
        return cls(frozenset(names) - {NO_TEAM})

    @property
    def is_all(self) -> bool:
        return self.names is None

    @property
    def only_team(self) -> str:
        """The team to file something under if it may quote all of this work."""
        is_several = self.names is None or len(self.names) > 1
        return ALL_TEAMS if is_several else min(self.names or [NO_TEAM])

    def __contains__(self, team: str) -> bool:
        return self.names is None or team == NO_TEAM or team in self.names

    def __or__(self, other: "Visibility") -> "Visibility":
        if self.names is None or other.names is None:
            return EVERYTHING
        return Visibility(self.names | other.names)

    def covers(self, other: "Visibility") -> bool:
        """Whether this sees all that the other does."""
        return self | other == self

    def condition(self, column: str = "team") -> Q:
        """Return the condition for the rows that can be seen."""
        return Q() if self.names is None else Q(**{f"{column}__in": [NO_TEAM, *sorted(self.names)]})


EVERYTHING = Visibility(None)


def team_field(team: str) -> dict[str, str]:
    """Return the part of an event's body that files it under a team."""
    return {"team": team} if team else {}


def public_name(team: str) -> str | None:
    """Return a row's team as the API gives it, which is None unless the row is one team's."""
    return None if team in (NO_TEAM, ALL_TEAMS) else team
