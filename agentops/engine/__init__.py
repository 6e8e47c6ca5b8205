"""Runs tasks.

A queue message says only "look at task X". A `worker` then takes the task's lease (`leases`) and
starts an `execution`, which lasts until the task waits, ends or has had its share of the worker.

One call of a tool goes through these modules, in this order:

1. `replay` runs the workflow from the top. A call that has finished returns its checkpoint.
2. `calls` runs a new call: first its tool, and if that fails, its fallbacks and an escalation.
3. `step_runner` takes one step through the gate, and through as many attempts as it needs.
4. `attempts` runs one attempt. It has `admission` start it in the database, has `tool_threads`
   call the tool, and stores the answer. `retries` chooses what follows a failure.

`steps` fills in and stores a step for all of them. The other modules are off that path:

- Before the first step of a conversation's turn: `turns`.
- On a busy worker: `group_commit` lets the admissions and answers of tasks share a commit.
- Between two executions of a long task: `kept_workflows` spares it the replay.
- Before an attempt: `unique`, `hooks`, and `approvals` if the gate asks for a person.
- During one: `progress` stores how far a tool or its workflow says it is.
- After a failure: `unknown_outcomes` and `escalations`.
- In a dry run: `dry_runs` takes the place of each effect.
- Steps that call no tool here: `run_methods` and `outside_calls`.
- A tool that runs in another application: `hosted_calls` in a worker, `host_claims` in the web.
- An async tool: `async_tools`. A tool that only one worker can call: `worker_affinity`.
- Many calls with one review: the package `batches`.
- When the code changes: `comparison` before a deploy, and `deploys` after it.
- At the end of a task: `completion`, or else `cancel_or_fail`, which has `compensation` undo it.
  With `continuation` it completes, and a new task starts in its place.
- Outside any execution: `decisions` records what people decide, and the `clock` runs the periodic
  jobs, such as `due_tasks`, `approval_expiry` and `live_updates`.
- Beside each worker: `lease_renewer`, which is a process of its own.

Locks are taken in one order: tasks from the root down, the admission lock, an approval or a
reservation, breakers, limits.
"""
