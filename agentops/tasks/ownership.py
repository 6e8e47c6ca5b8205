"""Decides who may start a task, and which team it gets.

1. A workflow of the apps gives its task the team that owns it, if any does.
2. A plan or an outside call gets the team that owns the tools which it names.
3. If none of those has an owner, it gets its submitter's team, provided that they have just one.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from django.core.exceptions import PermissionDenied, ValidationError
from django.utils.translation import gettext, gettext_lazy, pgettext

from agentops.accounts.callers import Caller
from agentops.accounts.teams import Teams
from agentops.exceptions import not_their_team
from agentops.sdk import registry
from agentops.tasks.models import Task
from audit.visibility import ALL_TEAMS, NO_TEAM

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

# A deputy sees the absent person's tasks, and so can come across this.
NOT_THEIR_TEAM = gettext_lazy("Only the members of a task's team can act on it.")
WORKFLOW_HAS_SEVERAL_TEAMS = gettext_lazy(
    "The workflow {name!r} fits the patterns of several teams. "
    "The policy has to name it under one of them."
)
TOOL_HAS_SEVERAL_TEAMS = gettext_lazy(
    "The tool {name!r} fits the patterns of several teams. "
    "The policy has to name it under one of them."
)


def may_call(caller: Caller, tool: str) -> bool:
    """Whether the caller may name this tool in a plan or in an outside call."""
    return caller.own_teams.is_all or caller.teams.of_tool(tool) in caller.own_teams


def require_may_call(caller: Caller, tool: str) -> None:
    """Raise PermissionDenied if the tool belongs to a team that the caller is not in."""
    if not may_call(caller, tool):
        raise not_their_team("tool", tool)


def require_may_start(caller: Caller, workflow: str) -> None:
    """Raise PermissionDenied if the workflow belongs to a team that the caller is not in."""
    if not (caller.own_teams.is_all or caller.teams.of_workflow(workflow) in caller.own_teams):
        raise not_their_team("workflow", workflow)


def require_in_team(caller: Caller, task: Task) -> None:
    """Raise PermissionDenied if the task belongs to a team that the caller is not in."""
    if task.team not in caller.own_teams:
        raise PermissionDenied(str(NOT_THEIR_TEAM))


def team_for(caller: Caller, task: Task) -> str:
    """Return the team of a task that the caller submits. Raises ValidationError if unclear."""
    teams, workflow = caller.teams, registry.workflows[task.workflow]
    if not workflow.is_built_in:
        return team_of_workflow(teams, task.workflow)
    if owner := _team_of_tools(teams, workflow.named_tools(task.input)):
        return owner
    own = teams.of_member(caller.user.groups if caller.user else ())
    return own[0] if len(own) == 1 else NO_TEAM


def team_of_workflow(teams: Teams, workflow: str) -> str:
    """Return the team of a new task of this workflow. Raises ValidationError if unclear."""
    return _require_one_owner(WORKFLOW_HAS_SEVERAL_TEAMS, workflow, teams.of_workflow(workflow))


def _team_of_tools(teams: Teams, tools: Iterable[str]) -> str:
    owners = {
        _require_one_owner(TOOL_HAS_SEVERAL_TEAMS, each, teams.of_tool(each)) for each in tools
    }
    owners -= {NO_TEAM}
    if len(owners) > 1:
        names = pgettext("between the names of teams", " and ").join(sorted(owners))
        refusal = gettext("A task has one team, but this uses the tools of {teams}.")
        raise ValidationError(refusal.format(teams=names))
    return min(owners, default=NO_TEAM)


def _require_one_owner(refusal: "StrOrPromise", name: str, owner: str) -> str:
    if owner == ALL_TEAMS:
        raise ValidationError(refusal.format(name=name))
    return owner
