"""Puts the API together: its authentication, its errors, and the router of each resource."""

from agentops.api import (
    approvals,
    audit,
    breakers,
    calls,
    deputies,
    errors,
    files,
    hosts,
    kill_switch,
    limits,
    plans,
    policy,
    schedules,
    task_actions,
    task_stream,
    tasks,
    tools,
)
from agentops.api.auth import Bearer
from agentops.api.json_bodies import FiniteRenderer, StrictParser
from agentops.api.openapi import DescribedAPI

api = DescribedAPI(
    title="AgentOps",
    version="1",
    auth=Bearer(),
    parser=StrictParser(),
    renderer=FiniteRenderer(),
    # The interactive page loads its scripts from another host.
    docs_url=None,
)
errors.add_exception_handlers(api)
api.add_router("/tasks", tasks.router)
api.add_router("/tasks", task_actions.router)
api.add_router("/tasks", task_stream.router)
api.add_router("", plans.router)
api.add_router("/calls", calls.router)
api.add_router("/host", hosts.router)
api.add_router("/files", files.router)
api.add_router("/tools", tools.router)
api.add_router("/schedules", schedules.router)
api.add_router("/policy", policy.router)
api.add_router("/limits", limits.router)
api.add_router("/breakers", breakers.router)
api.add_router("/approvals", approvals.router)
api.add_router("/deputies", deputies.router)
api.add_router("/kill-switch", kill_switch.router)
api.add_router("/audit", audit.router)
