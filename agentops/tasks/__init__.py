"""Tasks and their steps: how they are stored, and what happens to them outside a worker.

- Starting a task: `submit`, `schedules` and `rerun`. `queue` then asks a worker to run it.
- Changing one: `actions` pauses, resumes and cancels, and `sent_events` delivers an event.
  `endings` tells a task and its children to stop.
- Reading one: `selectors`, `family`, `conversations`, `report` and `model_usage`.
- Where its calls stand: `call_descriptions`, which reads `call_records` and gives `call_states`.
  `batch_progress` adds up a batch, and `consequences` says what a cancel or a release would do.
- The words of its notes: `wording`, and `plain_words` for people who have not read the code.
- Rules that the engine shares with the pages: `ownership`, `choosers`, `rerun_rules`, `undo_rules`.
- Writing one in a single statement: `quick_insert` and `optimistic_writes`.
- Its documents: `files`.
- Its trail: `audit_events` writes the events, and `tool_secrets` finds what to mask in them.
- Its spans: `trace_context` and `trace_settings`.
- Background work: `jobs`, `job_runner`, `job_conditions` and `pruning`.
- The processes that are alive: `heartbeats`, `code_versions` and `hosts`.

The code that runs a task is in `agentops.engine`.
"""
