"""What every page says about teams: the switcher, the teams that are stopped, and deputies."""

from collections.abc import Mapping
from dataclasses import dataclass

from agentops.accounts.callers import Caller, Permission
from agentops.accounts.models import Delegation
from agentops.guards import breakers
from agentops.guards.models import Breaker, Scope


@dataclass(frozen=True)
class TeamFrame:
    # Each team that the caller sees, with how many of its requests they can decide now.
    to_decide: dict[str, int]
    # The one that the switcher has narrowed the lists to, if any.
    chosen: str
    sees_all: bool
    # The teams that the caller may stop and resume.
    operated: list[str]
    stopped: list[Breaker]
    delegations: list[Delegation]

    @property
    def has_several(self) -> bool:
        """Whether there is anything to switch between, and so reason to name each row's team."""
        return len(self.to_decide) > 1


def for_caller(caller: Caller, to_decide: Mapping[str, int]) -> TeamFrame:
    """Return the frame. `to_decide` has the number of the caller's pending requests, by team."""
    visible = caller.visible_teams
    names = [name for name in caller.teams.by_name if name in visible]
    is_operator = caller.may(Permission.OPERATE)
    return TeamFrame(
        to_decide={name: to_decide.get(name, 0) for name in names},
        chosen=caller.chosen_team if caller.chosen_team in names else "",
        sees_all=visible.is_all,
        operated=[name for name in names if is_operator and name in caller.own_teams],
        stopped=_stopped(names) if names else [],
        delegations=caller.delegations,
    )


def _stopped(names: list[str]) -> list[Breaker]:
    return list(breakers.open_breakers().filter(scope=Scope.TEAM, name__in=names).order_by("name"))
