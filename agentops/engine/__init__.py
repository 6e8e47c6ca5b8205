"""Runs tasks.

A message says "look at task X". A worker takes the task's lease (`leases`) and runs its workflow
from the top (`replay`). Finished steps return their checkpoints. The first unfinished one passes
the gate (`review`), is admitted, called and recorded (`attempts`, `hot_path`), and is then retried
(`recovery`) or put to a person (`outcomes`) if need be. To wait, the worker lets the lease go
(`parking`) and unwinds the workflow. The `clock` sends again whatever is due and was not taken,
and workers watch for each other's expired leases (`takeovers`).

Locks are taken in one order: kill switch, task, approval.
"""
