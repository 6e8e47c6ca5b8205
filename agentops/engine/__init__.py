"""Runs tasks.

A message says "look at task X". A worker takes the task's lease (`leases`) for one `turn`, and runs
its workflow from the top (`replay`). Finished steps return their checkpoints. To wait, the worker
lets the lease go (`parking`) and unwinds the workflow. If it returns, its result is stored
(`completing`).

A step of a tool (`finishing`) makes its claim (`unique`), and passes its check (`hooks`) and the
gate (`review`, `edits`). It is `held` by a breaker or a limit, or else admitted, called and
recorded (`attempts`, `hot_path`). It may then be tried again (`retries`) or need settling
(`outcomes`). If it fails, its call goes on with further steps (`recovery`). The methods of `Run`
are steps too (`waits`, `children`). An outside agent makes its own calls, under a `go_ahead`.

A task that fails or is cancelled gets an ending. Its workflow then runs no more, and `ending` and
`undo` work from its steps alone.

The `clock` sends again whatever is due and was not taken, and workers watch for each other's
expired leases (`takeovers`). Locks are taken in one order: tasks from the root down, admission,
approval or claim, breakers, limits.
"""
