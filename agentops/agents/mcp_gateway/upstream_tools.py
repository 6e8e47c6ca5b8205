"""The tools of the upstream MCP servers, which are those behind the gateway.

Each server's list of tools is stored in `UpstreamTool`, and is fetched again when it is stale.

A tool's name is SERVER__TOOL. The policy, the trail and stored calls all use that name. A client
is offered another one only where a model provider would refuse it (`offered_name`).

`connections`, `upstream_calls` and `schemas` are imported late, because they load slowly.
"""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.db import transaction

from agentops.agents import offered_tools
from agentops.agents.mcp_gateway import results
from agentops.agents.mcp_gateway.sessions import Session
from agentops.agents.models import UpstreamTool
from agentops.db.connections import connection_scope
from agentops.engine.worker_affinity import NeedsOneWorker
from agentops.guards.declared_tools import DeclaredTool
from agentops.guards.policy import versions
from agentops.guards.policy.schema import Declaration
from agentops.sdk import registry
from agentops.sdk.errors import InvalidArguments, Transient
from agentops.sdk.mcp_config import HASH_CHARS, SERVER_SEPARATOR, server_of, short_hash
from agentops.sdk.signature import Signature
from agentops.sdk.values import Json, as_text
from agentops.tasks.heartbeats import process_name
from agentops.tasks.models import Task
from audit.now import Now, now

logger = logging.getLogger(__name__)

MAX_NAME_CHARS = 100
FRESH_FOR = timedelta(minutes=1)


class SchemaSignature(Signature):
    """A signature that takes any arguments that fit a JSON schema."""

    schema: Json

    def input(self, given: Mapping[str, Any]) -> dict[str, Json]:
        """Return the arguments in their stored form. Raises InvalidArguments."""
        from agentops.agents.mcp_gateway import schemas

        input = super().input(given)
        try:
            mistake = schemas.mistake_in(input, self.schema)
        except schemas.UnusableSchema as error:
            mistake = f"its schema cannot be used: {error}"
        if mistake:
            raise InvalidArguments(f"{self.owner}: {mistake}.")
        return input


class ServerTool(DeclaredTool, NeedsOneWorker):
    """A tool of an MCP server, as the gate and the engine see it."""

    def __init__(self, listed: UpstreamTool) -> None:
        def call(**args: Json) -> Json:
            return self._call(args)

        self.listed = listed
        is_trusted = registry.upstreams[listed.server].trusted
        hinted = _declaration_from_hints(listed.definition) if is_trusted else None
        super().__init__(call, listed.name, versions.current(), hinted)
        self.signature = signature = SchemaSignature(listed.name, call)
        signature.schema = listed.definition["inputSchema"]

    @property
    def is_shared(self) -> bool:
        """Whether all conversations use the same connection to its server."""
        return registry.upstreams[self.listed.server].shared

    def choose_worker(self, task: Task) -> str:
        """Return the name of the worker that has to make this task's call."""
        if self.is_shared:
            return process_name()
        return Session.for_task(self.listed.server, task).choose_worker()

    def _call(self, args: dict[str, Json]) -> Json:
        from agentops.agents.mcp_gateway import upstream_calls

        result = upstream_calls.call_tool(
            self.listed.server, self.listed.definition["name"], args, self.timeout
        )
        if not result.get("isError"):
            return result
        texts = [as_text(part.get("text", part)) for part in result["content"]]
        if results.used_a_new_connection(result):
            # First, because a long error is cut short.
            texts.insert(0, results.STATE_MAY_BE_LOST)
        raise self.error(" ".join(texts))


@dataclass
class Catalogue:
    """The tools of one server, sorted into those that are offered and those that cannot be."""

    definitions: dict[str, Json] = field(default_factory=dict)
    # A sentence for each tool that is left out.
    left_out: list[str] = field(default_factory=list)


def find_tool(name: str) -> ServerTool | None:
    """Return the stored tool of this name, without asking its server."""
    if server_of(name) not in registry.upstreams:
        return None
    listed = UpstreamTool.objects.filter(name=name).first()
    return ServerTool(listed) if listed else None


def offered_name(name: str) -> str:
    """Return a name for the tool that model providers accept. It depends on nothing but `name`."""
    safe = offered_tools.safe_name(name)
    if safe == name:
        return name
    return f"{safe[: offered_tools.MAX_NAME_CHARS - HASH_CHARS - 1]}_{short_hash(name)}"


def list_all() -> list[UpstreamTool]:
    """Return the tools of all servers. A server that does not answer keeps those that it had."""
    for server in registry.upstreams:
        try:
            refresh(server)
        except Transient as error:
            logger.warning("%s", error)
    return list(UpstreamTool.objects.filter(server__in=registry.upstreams).order_by("name"))


def check_servers() -> Iterator[tuple[bool, str]]:
    """Ask every server for its tools. Yield whether each finding is fine, and its sentence."""
    for server in registry.upstreams:
        try:
            catalogue = _fetch_catalogue(server)
        except Transient as error:
            yield False, f"No call reaches {server}: {error}"
            continue
        yield True, f"The MCP server {server} has {len(catalogue.definitions)} tools."
        for sentence in catalogue.left_out:
            yield False, sentence
        for name in catalogue.definitions:
            if (offered := offered_name(name)) != name:
                yield True, f"Clients see {name} as {offered}. The policy uses the first name."


def refresh(server: str) -> None:
    """Store the server's tools, unless the stored list is fresh. Raises Transient."""
    known = UpstreamTool.objects.filter(server=server)
    with connection_scope():
        if known.filter(listed_at__gt=Now() - FRESH_FOR).exists():
            return
    catalogue, moment = _fetch_catalogue(server), now()
    for sentence in catalogue.left_out:
        logger.warning("%s", sentence)
    rows = [
        UpstreamTool(name, server, definition, moment)
        for name, definition in catalogue.definitions.items()
    ]
    with transaction.atomic():
        known.exclude(name__in=catalogue.definitions).delete()
        UpstreamTool.objects.bulk_create(
            rows,
            update_conflicts=True,
            unique_fields=["name"],
            update_fields=["definition", "listed_at"],
        )


def _fetch_catalogue(server: str) -> Catalogue:
    """Ask the server for its tools, and leave out those that cannot be used. Raises Transient."""
    from agentops.agents.mcp_gateway import connections, schemas

    listed, catalogue = connections.list_tools(server), Catalogue()
    problems = list(listed.malformed)
    first_by_name: dict[str, Json] = {}
    for definition in listed.definitions:
        own_name = definition["name"]
        name = re.sub(r"[^\w.:-]", "_", f"{server}{SERVER_SEPARATOR}{own_name}")[:MAX_NAME_CHARS]
        if first_by_name.setdefault(name, definition) != definition:
            problems.append((own_name, f"another tool already has the name {name}"))
            continue
        try:
            schemas.require_usable(definition["inputSchema"])
        except schemas.UnusableSchema as error:
            problems.append((own_name, f"its schema cannot be used: {error}"))
        else:
            catalogue.definitions[name] = definition
    for own_name, problem in problems:
        catalogue.left_out.append(
            f"The tool {own_name[:MAX_NAME_CHARS]!r} of {server} is left out: {problem}."
        )
    return catalogue


def _declaration_from_hints(definition: Json) -> Declaration | None:
    """Return what the server's annotations say about the tool's effect, if it gave any."""
    if not (hints := definition.get("annotations")):
        return None
    if hints.get("readOnlyHint"):
        return Declaration(effect="read")
    return Declaration(
        effect="idempotent" if hints.get("idempotentHint") else "once",
        # As the protocol has it, a write is destructive unless it says otherwise.
        irreversible=hints.get("destructiveHint", True),
    )
