"""Agents that run elsewhere. Each of their calls is a task of one step (`workflows`).

An agent either asks first and then makes the call itself (`asking_first`), or sends it to the MCP
`gateway`, where a worker makes it. Both are told its `standing`.

Behind the gateway, `upstream` turns an MCP server's tools into ours, and `schemas` and `patterns`
check their arguments. A worker makes the `calls` over `connections`, and `sessions` keeps each
conversation on one connection. `answers` writes what the MCP client gets back.
"""
