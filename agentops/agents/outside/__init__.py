"""Agents that run elsewhere, ask for a go-ahead before each call, and then make it themselves.

- `call_protocol` has the three requests of such an agent: propose, claim and report.
- `workflow` makes each call a task of one step.
- `call_status` turns that task and its step into the status that the agent is given.

The `mcp_gateway` package builds on the last two. There a worker makes the call.
"""
