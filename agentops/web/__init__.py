"""What the console, the API, the commands and `agentops.testing` share."""
