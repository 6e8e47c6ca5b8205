"""What every page shows around its content."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest

from agentops.accounts.callers import Permission
from agentops.console.decorators import get_caller
from agentops.guards import kill_switch
from agentops.health import alerts
from agentops.tasks import heartbeats, jobs
from approvals import kinds, requests
from approvals.models import Approval, Status


def page_frame(request: HttpRequest) -> dict[str, Any]:
    """Return the context of the banners, the navigation and the kill switch.

    Someone who is not staff gets only the installation's modes.
    """
    caller = get_caller(request)
    auto_approving = heartbeats.is_auto_approving() if caller else settings.AGENTOPS_AUTO_APPROVE
    modes = {"auto_approving": auto_approving, "single_person": settings.AGENTOPS_SINGLE_PERSON}
    if caller is None or not caller.may(Permission.READ_ALL):
        return modes
    open_alerts = list(alerts.open_alerts())
    failing_jobs = jobs.current_failures()
    alerted_kinds = {alert.kind for alert in open_alerts}
    return modes | {
        "release_request": requests.pending_changes(kinds.KILL_SWITCH_RELEASE).first(),
        "may": {permission.name.lower(): caller.may(permission) for permission in Permission},
        "halt": kill_switch.current(),
        "pending_count": Approval.objects.filter(status=Status.PENDING).count(),
        "open_alerts": open_alerts,
        "alive": heartbeats.count_by_part(),
        "failing_jobs": failing_jobs,
        # These get a banner of their own, because the job that opens alerts may be one of them.
        "unalerted_jobs": [
            job for job in failing_jobs if alerts.job_alert_kind(job) not in alerted_kinds
        ],
    }
