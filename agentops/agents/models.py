from django.db import models

from audit.fields import AnyJson


class UpstreamTool(models.Model):
    """As its MCP server last listed it, so that the gate and the console need no connection."""

    name = models.TextField(primary_key=True)
    server = models.TextField(db_index=True)
    definition = AnyJson()
    listed_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name
