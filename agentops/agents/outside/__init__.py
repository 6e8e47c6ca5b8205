"""Agents that run elsewhere. Each of their calls is a task of one step (`workflows`).

An agent either asks first and then makes the call itself (`asking_first`), or sends it to the MCP
`gateway`, where a worker makes it (`upstream`, `connections`). Both are told its `standing`.
"""
