"""The policy's teams: who is in each, and which workflows and tools each owns."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from django.db.models import QuerySet

from agentops.accounts.models import Team
from agentops.db.compiled_queries import prepared
from agentops.sdk import registry
from agentops.sdk.name_patterns import matches
from audit.visibility import ALL_TEAMS, EVERYTHING, NO_TEAM, Visibility


@dataclass(frozen=True)
class Teams:
    """The teams of one policy. It is false if there are none."""

    by_name: Mapping[str, Team]
    # The groups that see every team.
    oversee: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.by_name)

    def of_member(self, groups: Collection[str]) -> list[str]:
        """Return the teams that someone in these groups is a member of."""
        return sorted(name for name, team in self.by_name.items() if {*groups} & {*team.groups})

    def is_overseer(self, groups: Collection[str]) -> bool:
        """Whether there are teams, and someone in these groups oversees them all."""
        return bool(self and {*groups} & {*self.oversee})

    def seen_by(self, groups: Collection[str]) -> Visibility:
        """Return whose work someone in these groups may see, start and decide.

        This is the one rule behind every page, route, export, socket and notice.
        """
        if not self or self.is_overseer(groups):
            return EVERYTHING
        return Visibility.of(*self.of_member(groups))

    def of_workflow(self, name: str) -> str:
        """Return the team that owns a workflow. Plans and outside calls have no one owner."""
        if name in registry.workflows and registry.workflows[name].is_built_in:
            return NO_TEAM
        return _owner(name, {team.name: team.workflows for team in self.by_name.values()})

    def of_tool(self, name: str) -> str:
        """Return the team that owns a tool.

        A compensation goes with its tool, and an agent's models and planner with their agent.
        """
        if (tool := registry.tools.get(name)) and tool.is_built_in:
            return self.of_workflow(name.rpartition(".")[0])
        name = tool.compensates.name if tool and tool.compensates else name
        return _owner(name, {team.name: team.tools for team in self.by_name.values()})

    def may_use(self, owner: str, team: str, workflows: Iterable[str]) -> bool:
        """Whether a task of this team may call a tool, or spawn a workflow, that has this owner.

        `workflows` are the task's own and its ancestors'. A task that began before its workflow
        had a team has none. It must still be able to finish, with what that team owns.
        """
        acts_for = {team} if team else set(map(self.of_workflow, workflows))
        return owner == NO_TEAM or owner in acts_for - {ALL_TEAMS}


def current() -> Teams:
    """Read the teams of the policy in force."""
    rows = {team.name: team for team in _stored_teams()}
    overseers = rows.pop(ALL_TEAMS, None)
    return Teams(rows, overseers.groups if overseers else ())


@prepared
def _stored_teams() -> QuerySet[Team]:
    return Team.objects.order_by("name")


def store(teams: Teams) -> None:
    """Replace the stored teams, in the transaction that puts their policy in force."""
    Team.objects.all().delete()
    Team.objects.bulk_create([*teams.by_name.values(), Team(ALL_TEAMS, list(teams.oversee))])


def _owner(name: str, claims: Mapping[str, list[str]]) -> str:
    """Return the team that names it outright, or else the one whose pattern fits.

    If the patterns of several teams fit, it is ALL_TEAMS, and so no task can use it.
    """
    owners = [team for team, patterns in claims.items() if name in patterns]
    owners = owners or [team for team, patterns in claims.items() if matches(tuple(patterns), name)]
    return ALL_TEAMS if len(owners) > 1 else min(owners, default=NO_TEAM)
