"""Tasks and their steps: how they are stored, and what happens to them outside a worker.

- Starting a task: `submit`, `schedules` and `rerun`. `queue` then asks a worker to run it.
- Changing one: `actions` pauses, resumes and cancels, and `sent_events` delivers an event.
  `endings` tells a task and its children to stop.
- Reading one: `selectors`, `family`, `conversations`, `report` and `model_usage`.
- Its documents: `files`.
- Its trail: `audit_events` writes the events, and `tool_secrets` finds what to mask in them.
- Background work: `jobs`, `job_runner`, `heartbeats`, `code_versions` and `pruning`.

The code that runs a task is in `agentops.engine`.
"""
