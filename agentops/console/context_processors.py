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
    caller = get_caller(request)
    modes = {
        "auto_approving": heartbeats.is_auto_approving()
        if caller
        else settings.AGENTOPS_AUTO_APPROVE,
        "single_person": settings.AGENTOPS_SINGLE_PERSON,
    }
    if caller is None or not caller.may(Permission.READ_ALL):
        return modes
    open_alerts, failing_jobs = list(alerts.open_alerts()), jobs.current_failures()
    alerted = {alert.kind for alert in open_alerts}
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
            each for each in failing_jobs if alerts.job_alert_kind(each) not in alerted
        ],
    }
