"""What every page shows around its content."""

from typing import Any

from django.http import HttpRequest

from agentops.accounts.callers import Permission
from agentops.console.access import caller_of
from agentops.guards import kill_switch
from agentops.tasks import heartbeats
from approvals.models import Approval, Status


def context(request: HttpRequest) -> dict[str, Any]:
    caller = caller_of(request)
    if caller is None or not caller.may(Permission.READ_ALL):
        return {}
    return {
        "may": {permission.name.lower(): caller.may(permission) for permission in Permission},
        "halt": kill_switch.current(),
        "pending_count": Approval.objects.filter(status=Status.PENDING).count(),
        "alive": heartbeats.alive(),
    }
