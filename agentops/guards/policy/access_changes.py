"""What a change of the policy's teams would mean for people, and for the tasks that are open."""

from collections import defaultdict
from collections.abc import Iterator

from django.db.models import Count

from agentops.accounts.models import Role, User
from agentops.accounts.teams import Teams
from agentops.accounts.users import SERVICE_NAME, users_with_role
from agentops.guards import breakers
from agentops.guards.models import Scope
from agentops.guards.wording import AccessNote
from agentops.sdk import registry
from agentops.tasks.models import Task
from approvals.subjects import AccessChange
from audit import messages
from audit.visibility import ALL_TEAMS, NO_TEAM

MAX_NAMES_SHOWN = 8


def compare(before: Teams, after: Teams) -> list[AccessChange]:
    """Return who would gain or lose access to which work."""
    if not (before or after):
        return []
    users = User.objects.filter(is_active=True).exclude(username=SERVICE_NAME).order_by("username")
    visibilities = {
        name: (before.seen_by(groups), after.seen_by(groups))
        for name, groups in users.values_list("username", "groups")
    }
    changes = []
    for work, old_team, new_team in _kinds_of_work(before, after):
        # Whether each user sees this work now, and whether they would afterwards.
        seen = {
            name: (old_team in was, new_team in will) for name, (was, will) in visibilities.items()
        }
        gain = [name for name, pair in seen.items() if pair == (False, True)]
        lose = [name for name, pair in seen.items() if pair == (True, False)]
        if gain or lose:
            changes.append(AccessChange(work=work, gain=gain, lose=lose))
    return changes


def warnings(before: Teams, after: Teams) -> Iterator[str]:
    """Yield what the proposer may not expect of these teams."""
    operators = users_with_role(Role.OPERATOR)
    if after and after.oversee and not operators.filter(groups__overlap=list(after.oversee)):
        yield AccessNote.NO_OPERATOR_OVERSEES()
    for name in sorted(after.by_name.keys() - before.by_name.keys()):
        yield AccessNote.TEAM_NEEDS_A_CHANNEL(team=name)
    for name in sorted(before.by_name.keys() - after.by_name.keys()):
        yield AccessNote.TEAM_WOULD_BE_GONE(team=name)
    for name in breakers.open_breakers().filter(scope=Scope.TEAM).values_list("name", flat=True):
        if name in before.by_name and _owned_by(before, name) - _owned_by(after, name):
            yield AccessNote.WORK_LEAVES_STOPPED_TEAM(team=name)
    if before or after:
        yield from _about_open_tasks(before, after)


def _owned_by(teams: Teams, name: str) -> set[str]:
    """Return all that can give a task this team. A group can, through its members' plans."""
    team = teams.by_name.get(name)
    workflows = {each for each in registry.workflows if teams.of_workflow(each) == name}
    return workflows.union(team.tools, team.groups) if team else workflows


def _kinds_of_work(before: Teams, after: Teams) -> Iterator[tuple[str, str, str]]:
    """Yield each kind of work in words, with its team now and its team afterwards."""
    yield AccessNote.WORK_OF_ALL_TEAMS(), ALL_TEAMS, ALL_TEAMS
    for name in sorted(before.by_name.keys() | after.by_name.keys()):
        yield AccessNote.WORK_OF_ONE_TEAM(team=name), name, name
    moves = defaultdict(list)
    tools = {name for name, tool in registry.tools.items() if not tool.compensates}
    tools |= {name for each in (before, after) for t in each.by_name.values() for name in t.tools}
    for name in registry.declared_workflows():
        moves[before.of_workflow(name), after.of_workflow(name)].append(name)
    for name in sorted(tools):
        moves[before.of_tool(name), after.of_tool(name)].append(name)
    for (old, new), names in moves.items():
        if old != new:
            work = AccessNote.WORK_THAT_MOVES(
                names=_listed(names), old=_in_words(old), new=_in_words(new)
            )
            yield work, old, new


def _about_open_tasks(before: Teams, after: Teams) -> Iterator[str]:
    roots = Task.objects.filter(finished_at=None, parent=None).order_by("team", "workflow", "tool")
    kinds = roots.values_list("team", "workflow", "tool").annotate(Count("pk"))
    for team, workflow, tool, count in kinds:
        was, will = (each.of_tool(tool) or each.of_workflow(workflow) for each in (before, after))
        is_dissolved = team in before.by_name and team not in after.by_name
        if was == will and not is_dissolved:
            continue
        name, owner = tool or workflow, _in_words(team)
        notes = [AccessNote.OPEN_TASKS_KEEP_TEAM(name=name, owner=owner, count=f"{count:,}")]
        if not (team and after):
            notes.append(AccessNote.SEEN_BY_EVERYONE())
        elif is_dissolved:
            notes.append(AccessNote.SEEN_BY_OVERSEERS())
        if will not in (NO_TEAM, team) and (team or tool):
            notes.append(AccessNote.CALLS_WOULD_BE_DENIED(owner=_in_words(will)))
        yield messages.joined(notes)


def _in_words(team: str) -> str:
    if team == NO_TEAM:
        return AccessNote.OWNED_BY_NO_TEAM()
    if team == ALL_TEAMS:
        return AccessNote.OWNED_BY_SEVERAL_TEAMS()
    return AccessNote.OWNED_BY_TEAM(team=team)


def _listed(names: list[str]) -> str:
    shown, more = ", ".join(names[:MAX_NAMES_SHOWN]), len(names) - MAX_NAMES_SHOWN
    return AccessNote.NAMES_AND_MORE(names=shown, count=f"{more:,}") if more > 0 else shown
