"""The checks that a call passes before it runs.

- `policy` holds the rules, and `gate` judges a call by them, given its `call_facts`.
- `limits` and `breakers` can hold a call back, and `held_tasks` wakes it once there is room.
- `running_totals` keeps a limit quick to sum, however many calls it counts.
- `kill_switch` stops every call, and `loops` stops a task that repeats itself.
- `declared_tools` and `declared_amounts` describe the tools that only the policy declares.
- `coding` reads a coding agent's commands and edits, and `coding_calls` applies that at the gate.
- `batch_totals` applies rules and limits to the total of a batch.
- `line_flags`, `odd_values`, `look_alikes` and `invisible_characters` find what a reviewer should
  be warned of. They stop nothing.
- `sensitive_tools` says which calls must not be quoted in notices and traces.
- `change_requests` gets a second operator for a new policy or a release of the kill switch.
- `summaries` shows breakers and limits to operators.

The last check is in the database: see `engine.admission`, and `admission_lock` for its lock.
"""
