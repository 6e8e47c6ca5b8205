"""Plans: workflows that are data.

`reading` turns text or JSON into the stored form, a `document`, after `checking` it whole.
`running` follows that form, filling in its `references`. A plan reaches a task by the `workflow`
named plan, or from an agent's `planner`.
"""
