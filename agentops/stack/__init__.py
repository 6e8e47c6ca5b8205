"""The embedded servers and the supervisor. Nothing here imports Django."""
