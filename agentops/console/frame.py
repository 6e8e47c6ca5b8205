"""What every page shows around its content."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest

from agentops.accounts.callers import Permission
from agentops.console.access import caller_of
from agentops.guards import kill_switch, lapsing
from agentops.health import alerts
from agentops.tasks import heartbeats
from approvals.models import Approval, Status


def context(request: HttpRequest) -> dict[str, Any]:
    caller = caller_of(request)
    modes = {
        "auto_approving": heartbeats.auto_approving() if caller else settings.AGENTOPS_AUTO_APPROVE,
        "single_person": settings.AGENTOPS_SINGLE_PERSON,
    }
    if caller is None or not caller.may(Permission.READ_ALL):
        return modes
    return modes | {
        "release_request": lapsing.pending(lapsing.RELEASE).first(),
        "may": {permission.name.lower(): caller.may(permission) for permission in Permission},
        "halt": kill_switch.current(),
        "pending_count": Approval.objects.filter(status=Status.PENDING).count(),
        "open_alerts": list(alerts.still_open()),
        "alive": heartbeats.alive(),
    }
