"""The MCP servers behind the gateway, in the file format that MCP clients use."""

import os
import re
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, field_validator, model_validator

from agentops.sdk.documents import Lines, Mistakes, Part
from agentops.sdk.values import as_text, parse

# Between the name of a server and that of its tool.
JOINER = "__"


# What clients write for themselves. None of it approves anything here.
OF_CLIENTS = {"autoApprove", "alwaysAllow", "description", "disabled", "timeout"}


def _expanded(value: Any) -> Any:
    def variable(found: re.Match[str]) -> str:
        if (text := os.environ.get(found[1], found[2])) is None:
            raise ValueError(f"the variable {found[1]} is not set")
        return text

    if isinstance(value, dict | list | None):
        return value
    return re.sub(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}", variable, as_text(value))


Text = Annotated[str, BeforeValidator(_expanded)]


class Upstream(Part):
    type: Literal["stdio", "http", "streamable-http", "streamableHttp"] | None = None
    command: Text = ""
    args: tuple[Text, ...] = ()
    env: dict[str, Text] = {}
    cwd: Text | None = None
    url: Text = ""
    headers: dict[str, Text] = {}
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

    @field_validator("mcpServers", mode="before")
    @classmethod
    def _enabled(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and all(isinstance(s, dict) for s in given.values())):
            return given
        enabled = {name: server for name, server in given.items() if not server.get("disabled")}
        return {n: {k: v for k, v in s.items() if k not in OF_CLIENTS} for n, s in enabled.items()}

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
