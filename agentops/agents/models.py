"""The tables of the MCP gateway, and the one for what agents tell their models."""

from django.db import models

from audit.fields import AnyJson, AnyText
from audit.now import Now


class UpstreamTool(models.Model):
    """A tool as its MCP server last listed it. The gate and the console need no connection."""

    name = models.TextField(primary_key=True)
    server = models.TextField(db_index=True)
    definition = AnyJson()
    listed_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


class UpstreamSession(models.Model):
    """Says which worker has one conversation's connection to one MCP server."""

    # A digest of the server, the user and the conversation.
    key = models.TextField(primary_key=True)
    # Empty if any worker may take it.
    worker = models.TextField(default="")
    # The connection of the last call, to notice when the next call gets another.
    connection_id = models.TextField(default="")
    used_at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return f"MCP session {self.key[:8]}"


class Setup(models.Model):
    """One version of what an agent sends with every request: see `recorded_requests`."""

    # A digest of the other fields.
    version = models.TextField(primary_key=True)
    agent = AnyText()
    team = models.TextField()
    model = AnyText()
    instructions = AnyText()
    # With credentials masked.
    settings = AnyJson()
    # The `name`, `description` and `parameters` of each tool that is offered.
    tools = AnyJson()

    def __str__(self) -> str:
        return self.version[:8]
