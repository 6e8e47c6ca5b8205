"""The commands of `agentops`. They act with the server's authority, and are audited as such.

Each is a Django management command in `management/commands`, and `agentops.cli` starts it.
"""
