"""Workflows whose calls are chosen by a model, by a plan, or by an agent that runs elsewhere.

The modules at this level run a model as a workflow:

- `definition` has `agent(...)`, which checks the options and keeps them in a `config`.
- `loop` asks the model, makes the calls that it proposes, and gives it their results.
- `model_tool` makes each request to a model a call of a tool. It is therefore gated, retried and
  stored like any other call. `providers` and `streaming` send the request through pydantic-ai.
  `recorded_requests` keeps what was sent.
- `conversation` holds the messages. It is never stored; each replay builds it from the checkpoints.
  `history` builds its earlier turns from theirs.
- `offered_tools` describes the tools to the model, and checks its replies against them.
- `stop_conditions` stops an agent that has spent its budget or keeps repeating itself.

The packages below this one:

- `plans` runs workflows that are written as YAML or JSON.
- `outside` serves agents that run elsewhere, ask for a go-ahead, and then make the call themselves.
- `mcp_gateway` serves agents that send their calls over MCP, for a worker to make.
"""
