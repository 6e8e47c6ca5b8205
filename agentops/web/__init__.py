"""What the console, the API and `agentops.testing` share."""
