"""Runs an installation on one machine. Nothing here imports Django.

`up` starts the embedded `postgres` and `valkey` servers and AgentOps's own processes, and the
`supervisor` keeps them running. `home` is the folder in which they keep their keys and data.
"""
