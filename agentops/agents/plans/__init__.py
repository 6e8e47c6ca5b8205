"""Plans: workflows that are written as YAML or JSON.

A plan reaches a task in one of two ways. A user submits it to the built-in `workflow` named "plan",
or an agent hands it to its `planner` tool. From there:

1. `parser` reads it into the classes of `schema`, and gives each step an id and each value a type.
2. `validation` checks the whole plan against the tools, before any of it runs.
3. `interpreter` runs the steps in order, and fills in the `references` to earlier results.

`progress` says how far a task has got with its plan, for the console and the API.
"""
