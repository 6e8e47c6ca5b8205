"""Hooks that put a coding agent's own tools through the gate.

- `process` is one run of the hook. Whatever goes wrong, it answers "no" in time.
- `agents` has each vendor's settings and answers, and `events` reads what they send.
- `calls` proposes, claims and reports through `server`.
- `notes` keeps what one run of the hook leaves for the next.
- `install` writes the agent's settings file.

Only the standard library may be imported here, because the agent waits for each start.
"""
