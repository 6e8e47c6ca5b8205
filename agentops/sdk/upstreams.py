"""The MCP servers behind the gateway, in the file format that MCP clients use."""

import re
from typing import Literal, Self

import pydantic
from pydantic import field_validator, model_validator

from agentops.sdk.documents import Lines, Mistakes, Part
from agentops.sdk.values import parse

# Between the name of a server and that of its tool.
JOINER = "__"


class Upstream(Part):
    type: Literal["stdio", "http", "streamable-http"] | None = None
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    # Its annotations are believed.
    trusted: bool = False

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server has either a command or a url")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("a url starts with https:// or http://")
        return self


class Configuration(Part):
    mcpServers: dict[str, Upstream]

    @field_validator("mcpServers")
    @classmethod
    def _plain_names(cls, servers: dict[str, Upstream]) -> dict[str, Upstream]:
        for name in servers:
            if not re.fullmatch(r"(?=.{1,30}$)[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", name):
                raise ValueError(f"name a server like git or crm-eu; got {name[:50]!r}")
        return servers


def read(source: str) -> dict[str, Upstream]:
    """Raises Mistakes."""
    try:
        return Configuration.model_validate(parse(source)).mcpServers
    except pydantic.ValidationError as error:
        raise Lines().mistakes(error, "the file") from None
    except ValueError as error:
        raise Mistakes(f"It is not valid JSON: {error}.") from None


def server_of(tool: str) -> str:
    """Empty if the name is not that of an upstream's tool."""
    server, joiner, _ = tool.partition(JOINER)
    return server if joiner else ""
