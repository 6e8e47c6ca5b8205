"""The tools of the MCP servers behind the gateway."""

import logging
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.db import connection, transaction

from agentops.agents.models import UpstreamTool
from agentops.guards.declared import DeclaredTool
from agentops.guards.policy import versions
from agentops.guards.policy.declarations import Declaration
from agentops.sdk import registry
from agentops.sdk.errors import InvalidArguments, Transient
from agentops.sdk.signature import Signature
from agentops.sdk.upstreams import JOINER, server_of
from agentops.sdk.values import Json, as_text
from audit.now import Now, now

logger = logging.getLogger(__name__)

MAX_NAME_CHARS = 100
FRESH_FOR = timedelta(minutes=1)


class SchemaSignature(Signature):
    """Any arguments that fit a JSON schema."""

    schema: Json

    def input(self, given: Mapping[str, Any]) -> dict[str, Json]:
        import jsonschema
        import referencing

        input = super().input(given)
        kind = jsonschema.validators.validator_for(self.schema)
        # An empty registry, so that a schema cannot have us fetch a URL.
        errors = kind(self.schema, registry=referencing.Registry()).iter_errors(input)
        if error := jsonschema.exceptions.best_match(errors):
            raise InvalidArguments(f"{self.owner}: {error.json_path}: {error.message[:200]}.")
        return input


def tool(name: str) -> DeclaredTool | None:
    server = server_of(name)
    listed = server in registry.upstreams and UpstreamTool.objects.filter(name=name).first()
    if not listed:
        return None

    def call(**args: Json) -> Json:
        from agentops.agents.outside import connections

        result = connections.call(server, listed.definition["name"], args, declared.timeout)
        if result.get("isError"):
            raise declared.error(" ".join(as_text(c.get("text", c)) for c in result["content"]))
        return result

    hinted = _hinted(listed.definition) if registry.upstreams[server].trusted else None
    declared = DeclaredTool(call, name, versions.current(), hinted)
    declared.signature = signature = SchemaSignature(name, call)
    signature.schema = listed.definition["inputSchema"]
    return declared


def listing() -> list[UpstreamTool]:
    """A server that does not answer keeps the tools that it had."""
    for server in registry.upstreams:
        try:
            refresh(server)
        except Transient as error:
            logger.warning("%s", error)
    return list(UpstreamTool.objects.filter(server__in=registry.upstreams).order_by("name"))


def ask_for_tools(server: str) -> list[Json]:
    """Raises Transient."""
    from agentops.agents.outside import connections

    connection.close()
    return connections.list_tools(server)


def refresh(server: str) -> None:
    """Raises Transient."""
    known = UpstreamTool.objects.filter(server=server)
    if known.filter(listed_at__gt=Now() - FRESH_FOR).exists():
        return
    definitions, moment = ask_for_tools(server), now()
    rows: dict[str, UpstreamTool] = {}
    for definition in definitions:
        name = re.sub(r"[^\w.:-]", "_", f"{server}{JOINER}{definition['name']}")[:MAX_NAME_CHARS]
        if (
            rows.setdefault(name, UpstreamTool(name, server, definition, moment)).definition
            != definition
        ):
            logger.warning("A second tool would be named %s, so it is left out.", name)
    with transaction.atomic():
        known.exclude(name__in=rows).delete()
        UpstreamTool.objects.bulk_create(
            rows.values(),
            update_conflicts=True,
            unique_fields=["name"],
            update_fields=["definition", "listed_at"],
        )


def _hinted(definition: Json) -> Declaration | None:
    if not (hints := definition.get("annotations")):
        return None
    if hints.get("readOnlyHint"):
        return Declaration(effect="read")
    return Declaration(
        effect="idempotent" if hints.get("idempotentHint") else "once",
        # As the protocol has it, a write is destructive unless it says otherwise.
        irreversible=hints.get("destructiveHint", True),
    )
