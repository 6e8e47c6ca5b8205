"""The commands of `agentops`. They act with the server's authority, and are audited as such."""
