"""Runs a batch: many calls of one tool, with one review.

1. `creation` stores the lines, with the step of `run.batch`.
2. `batch_step` has the gate judge each line, and then waits until every line has its outcome.
3. `review` puts the lines that need the same votes into a tranche, and asks people once for all.
4. `decisions` records what people decide: they drop lines, and approve or reject the rest.
5. `dispatch` gives each approved line a child task, a few at a time, and notes how each has ended.
6. That task makes an ordinary call. Only the approval differs: `line_clearance` finds it in the
   line's tranche, and sends the line back to 3 if that no longer covers it.

So a line has no task until its turn comes, and deciding 10,000 lines takes a few statements.

The parent task's lock guards the batch. Whoever changes a line that has a task locks that task
before the line.
"""
