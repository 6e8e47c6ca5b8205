"""What every page shows around its content."""

from functools import partial
from typing import Any

from django.conf import settings
from django.db.models import Count
from django.http import HttpRequest

from agentops.accounts.callers import Permission
from agentops.console import team_frame, unsent_forms
from agentops.console.decorators import get_caller, may_open
from agentops.guards import kill_switch
from agentops.health import alerts
from agentops.tasks import heartbeats, jobs
from approvals import kinds, requests
from approvals.checkers import checkable_by, not_for_others
from approvals.models import Approval, Status
from audit.visibility import ALL_TEAMS


def page_frame(request: HttpRequest) -> dict[str, Any]:
    """Return the context of the banners, the navigation and the kill switch.

    Someone who is not staff gets only the installation's modes.
    """
    caller = get_caller(request)
    auto_approving = heartbeats.is_auto_approving() if caller else settings.AGENTOPS_AUTO_APPROVE
    modes = {"auto_approving": auto_approving, "single_person": settings.AGENTOPS_SINGLE_PERSON}
    if caller is None or not may_open(caller):
        return modes
    visible = caller.visible_teams
    pending = Approval.objects.filter(visible.condition(), status=Status.PENDING)
    pending = pending.filter(not_for_others(caller.checker.id))
    counts = pending.values_list("team").annotate(
        all=Count("pk"), mine=Count("pk", filter=checkable_by(caller.checker))
    )
    listed = [row for row in counts if row[0] in caller.listed_teams or row[0] == ALL_TEAMS]
    open_alerts = list(alerts.open_alerts(visible))
    failing_jobs = [
        job if visible.is_all else job.without_details() for job in jobs.current_failures()
    ]
    halt = kill_switch.current()
    alerted_kinds = {alert.kind for alert in open_alerts}
    return modes | {
        "release_request": halt and requests.pending_changes(kinds.KILL_SWITCH_RELEASE).first(),
        "may": {permission.name.lower(): caller.may(permission) for permission in Permission},
        "halt": halt,
        "pending_count": sum(count for _, count, _ in listed),
        "my_count": sum(mine for _, _, mine in listed),
        "teams": team_frame.for_caller(caller, {team: mine for team, _, mine in counts}),
        # A function, so that only a template that asks for it makes Django parse the body.
        "typed": partial(unsent_forms.typed, request),
        "open_alerts": open_alerts,
        "alive": heartbeats.count_by_part(),
        "failing_jobs": failing_jobs,
        # These get a banner of their own, because the job that opens alerts may be one of them.
        "unalerted_jobs": [
            job for job in failing_jobs if alerts.job_alert_kind(job) not in alerted_kinds
        ],
    }
