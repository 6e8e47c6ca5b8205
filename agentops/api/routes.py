from agentops.api import (
    approvals,
    audit,
    calls,
    catalogue,
    controls,
    errors,
    kill_switch,
    operating,
    plans,
    tasks,
)
from agentops.api.openapi import DescribedAPI
from agentops.api.schemas import Bearer, FiniteRenderer, StrictParser

api = DescribedAPI(
    title="AgentOps",
    version="1",
    auth=Bearer(),
    parser=StrictParser(),
    renderer=FiniteRenderer(),
    # The interactive page loads its scripts from another host.
    docs_url=None,
)
errors.install(api)
api.add_router("/tasks", tasks.router)
api.add_router("/tasks", operating.router)
api.add_router("", plans.router)
api.add_router("/calls", calls.router)
api.add_router("", catalogue.router)
api.add_router("", controls.router)
api.add_router("/approvals", approvals.router)
api.add_router("/kill-switch", kill_switch.router)
api.add_router("/audit", audit.router)
