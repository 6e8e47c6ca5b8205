"""The HTTP API under /api/v1, built with Django Ninja.

`routes` mounts one module for each resource, such as `tasks` or `approvals`. A view's docstring
and a schema's are published in the OpenAPI document, so notes for developers are comments there.

- Every route uses `auth`, `throttling`, `json_bodies`, `schemas` and `errors`.
- `scheduler` limits how many requests run at once. `agentops.site.asgi` explains why.
- `long_polling` and `task_watcher` let a request wait until a task changes.
- `mcp` and `probes` serve /mcp and the health checks, which are outside /api/v1.
"""
