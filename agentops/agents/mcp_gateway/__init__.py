"""The MCP gateway. An outside agent sends its calls here, and a worker makes those that may run.

A call goes to one of the app's own tools, or to a tool of an upstream MCP server:

1. `handlers` lists the tools, and turns a call into a task of the built-in `workflow`.
2. `upstream_tools` presents an upstream server's tools to the gate and the engine. `schemas` and
   `patterns` check their arguments.
3. On a worker, `upstream_calls` sends the call over one of the `connections`. `sessions` keeps each
   conversation on one connection.
4. `results` writes what the MCP client gets back.

The HTTP endpoint is `agentops.api.mcp`.
"""
