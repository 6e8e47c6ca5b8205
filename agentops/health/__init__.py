"""How the system is doing.

- `task_traits` sums up each task when it ends, and the `figures` add those sums up.
- `task_totals` keeps those sums by the hour, so that the figures need not read every task.
- `latency` says how long each tool takes.
- `usage_totals` says what each workflow has spent on models.
- `readiness` says whether each part of the installation works.
- `alerts` tell people when one of those is bad, and `metrics` gives them to Prometheus.
"""
