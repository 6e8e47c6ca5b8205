"""Reads the list of MCP servers behind the gateway, from a file that an MCP client could use.

Claude Desktop, Claude Code and Cursor put their servers under `mcpServers`, and VS Code puts them
under `servers`. The rest of such a file holds the client's own settings, and is ignored.
"""

import hashlib
import os
import re
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from dotenv import dotenv_values
from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from agentops.sdk.values import Json, as_text, parse_json
from agentops.sdk.yaml_reader import LineNumbers, Mistakes, StrictModel, decode_utf8

# It goes between the name of a server and that of its tool, as in git__commit.
SERVER_SEPARATOR = "__"
MAX_SERVER_NAME_CHARS = 30
HASH_CHARS = 8

# Keys of a server that only matter to a client. None of them approves anything here.
IGNORED_KEYS = {
    *("autoApprove", "alwaysAllow", "description", "disabled", "timeout"),
    *("dev", "gallery", "version"),
}
NO_SIGN_IN = "the gateway cannot sign in to a server. Put a token in headers instead"
NO_FILTER = "the gateway offers every tool of a server. Deny the others in the policy instead"
# Ignoring one of these would run the server in another way than its entry asks for.
UNSUPPORTED_KEYS = {
    "auth": NO_SIGN_IN,
    "oauth": NO_SIGN_IN,
    "headersHelper": NO_SIGN_IN,
    "tools": NO_FILTER,
    "disabledTools": NO_FILTER,
    "sandboxEnabled": "the gateway has no sandbox. Make the command start a container instead",
}

STRING = r'"(?:\\.|[^"\\])*"'
COMMENT = re.compile(rf"({STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
TRAILING_COMMA = re.compile(rf"({STRING})|,(?=\s*[\]}}])")
VARIABLE = re.compile(
    r"\$\{(?:env:)?(?P<name>\w+|/)(?::-(?P<default>[^}]*))?\}"
    r"|\$\{(?P<kind>input|config|command|workspaceFolder):(?P<id>[^}]+)\}"
)


@dataclass(frozen=True)
class Variables:
    """Fills in the `${...}` variables of one file."""

    # The project that the file belongs to, if its path shows that.
    workspace: Path | None
    # The default of each of VS Code's inputs. None if the file is not in VS Code's format.
    inputs: dict[str, Json] | None

    def expand(self, text: str) -> str:
        """Fill in the variables in a text. Raises ValueError for one that has no value."""
        return VARIABLE.sub(self._value, text)

    def _value(self, found: re.Match[str]) -> str:
        if name := found["name"]:
            value = os.environ.get(name, found["default"])
            return self._predefined(name) if value is None else value
        if self.inputs is None:
            return found[0]
        if found["kind"] != "input":
            raise ValueError(f"only VS Code can fill in {found[0]}. Write its value instead")
        variable = "MCP_INPUT_" + re.sub(r"\W", "_", found["id"], flags=re.ASCII).upper()
        answer = os.environ.get(variable, self.inputs.get(found["id"]))
        if answer is None:
            raise ValueError(f"nobody can be asked for {found[0]}. Set the variable {variable}")
        return as_text(answer)

    def _predefined(self, name: str) -> str:
        if name in ("pathSeparator", "/"):
            return os.sep
        if name == "userHome":
            return str(Path.home())
        if name not in ("workspaceFolder", "workspaceFolderBasename"):
            raise ValueError(f"the variable {name} is not set")
        if self.workspace is None:
            raise ValueError(
                f"${{{name}}} has no value, because the file is not in a project's .vscode or "
                f".cursor folder. Write the path instead, or set the variable {name}"
            )
        return str(self.workspace) if name == "workspaceFolder" else self.workspace.name


def _expand_variables(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dict | list | None) or info.context is None:
        return value
    return info.context.expand(as_text(value))


# A string in which `${...}` variables are filled in.
Text = Annotated[str, BeforeValidator(_expand_variables)]


class Upstream(StrictModel):
    """One MCP server. The fields are named as in the file."""

    type: Literal["stdio", "local", "http", "streamable-http", "streamableHttp"] | None = None
    command: Text = ""
    args: tuple[Text, ...] = ()
    env: dict[str, Text] = {}
    envFile: Text = ""
    cwd: Text | None = None
    url: Text = ""
    headers: dict[str, Text] = {}
    # If true, we believe the server's hints about its tools, such as that one only reads.
    trusted: bool = False
    # All conversations may use the same connection, because it keeps no state between calls.
    shared: bool = False
    # How many conversations' connections each worker keeps open.
    maxConnections: Annotated[int, Field(ge=1, le=1000)] = 10

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server has either a command or a url")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("a url starts with https:// or http://")
        return self


def read(source: str, file: Path | None = None) -> dict[str, Upstream]:
    """Return the enabled servers by name. Raises Mistakes, which names every unusable entry."""
    document = _parse(source)
    workspace = _workspace_of(file.absolute()) if file else None
    variables = Variables(workspace, _inputs_of(document))
    folder = workspace or (file.parent if file else Path())
    servers: dict[str, Upstream] = {}
    mistakes: list[str] = []
    for section, title, entry in _entries(document):
        if isinstance(entry, dict) and entry.get("disabled"):
            continue
        try:
            name = _server_name(title)
            if name in servers:
                raise ValueError(f"another server is also called {name} here. Rename one of them")
            server = _with_env_file(
                Upstream.model_validate(_without_client_keys(entry), context=variables), folder
            )
        except pydantic.ValidationError as error:
            causes = LineNumbers().mistakes(error, "its entry").args
            mistakes += [f"The server {title[:50]!r}: {cause}" for cause in causes]
        except ValueError as error:
            mistakes.append(f"The server {title[:50]!r}: {str(error).rstrip('.')}.")
        else:
            if section == "servers" and workspace:
                # VS Code starts a server in the workspace, so its relative paths start there.
                server = server.model_copy(update={"cwd": str(workspace / (server.cwd or ""))})
            servers[name] = server
    if mistakes:
        raise Mistakes(*mistakes, 'To start without a server, give it "disabled": true.')
    return servers


def server_of(tool: str) -> str:
    """Return the server in a tool's name. It is empty if the name is not an upstream tool's."""
    server, joiner, _ = tool.partition(SERVER_SEPARATOR)
    return server if joiner else ""


def short_hash(name: str) -> str:
    """Return the ending that keeps a shortened name apart from others that start the same."""
    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:HASH_CHARS]


def _parse(source: str) -> dict[str, Json]:
    """Parse JSON that may have comments and trailing commas.

    A JSON5 parser would take these too, but would silently drop the backslash from "C:\\Users".
    """

    def blank(found: re.Match[str]) -> str:
        # Strings stay as they are. Spaces keep the lines and columns of an error right.
        return found[1] or re.sub(r"\S", " ", found[0])

    try:
        document = parse_json(TRAILING_COMMA.sub(blank, COMMENT.sub(blank, source)))
    except ValueError as error:
        raise Mistakes(f"It is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise Mistakes('Expected an object with the key "mcpServers" or "servers".')
    # VS Code's settings.json has the same keys one level down.
    nested = document.get("mcp")
    return nested | document if isinstance(nested, dict) else document


def _entries(document: dict[str, Json]) -> list[tuple[str, str, Json]]:
    """Return the section, the name and the value of each server in the file."""
    sections = [key for key in ("mcpServers", "servers") if key in document]
    if not sections:
        raise Mistakes('It has neither the key "mcpServers" nor "servers".')
    for section in sections:
        if not isinstance(document[section], dict):
            raise Mistakes(f"At {section}: expected each server under its name.")
    return [(key, title, entry) for key in sections for title, entry in document[key].items()]


def _inputs_of(document: dict[str, Json]) -> dict[str, Json] | None:
    """Return the default of each of VS Code's inputs, or None for another client's file."""
    if "servers" not in document and "inputs" not in document:
        return None
    inputs = document.get("inputs") or []
    if not isinstance(inputs, list) or not all(isinstance(entry, dict) for entry in inputs):
        raise Mistakes("At inputs: expected a list of objects.")
    return {as_text(entry.get("id")): entry.get("default") for entry in inputs}


def _workspace_of(file: Path) -> Path | None:
    """Return the folder of the project that the file belongs to, if its path shows that."""
    # Not simply the file's folder. That is often AGENTOPS_HOME, which holds the private keys.
    if file.parent.name in (".vscode", ".cursor"):
        project = file.parent.parent
        # The file in the user's home is for all of their projects.
        return None if project == Path.home() else project
    return file.parent if file.name == ".mcp.json" else None


def _server_name(title: str) -> str:
    """Return the prefix for a server's tools: "Brave Search" becomes Brave_Search."""
    if SERVER_SEPARATOR in title or not title.strip():
        raise ValueError(f"name a server like git or crm-eu, without {SERVER_SEPARATOR} in it")
    name = re.sub(r"[^A-Za-z0-9]+", lambda run: "-" if run[0] == "-" else "_", title).strip("_-")
    if name and len(name) <= MAX_SERVER_NAME_CHARS:
        return name
    start = name[: MAX_SERVER_NAME_CHARS - HASH_CHARS - 1].rstrip("_-") or "server"
    return f"{start}_{short_hash(title)}"


def _without_client_keys(entry: Json) -> Json:
    """Return the entry without a client's own keys. Raises ValueError if it cannot be used."""
    if not isinstance(entry, dict):
        return entry
    if entry.get("type") in ("sse", "ws"):
        raise ValueError(
            f"the gateway does not speak the transport {entry['type']}. "
            'Use the server\'s streamable HTTP address, with "type": "http"'
        )
    for key, reason in UNSUPPORTED_KEYS.items():
        # The list ["*"] asks for every tool, which is what the gateway offers anyway.
        is_set = entry.get(key, ["*"]) != ["*"] if key == "tools" else entry.get(key)
        if is_set:
            raise ValueError(f"it has {key}, but {reason}")
    dropped = IGNORED_KEYS | UNSUPPORTED_KEYS.keys()
    kept = {key: value for key, value in entry.items() if key not in dropped}
    if isinstance(env := kept.get("env"), dict):
        # In VS Code, null leaves a variable unset.
        kept["env"] = {name: value for name, value in env.items() if value is not None}
    return kept


def _with_env_file(server: Upstream, folder: Path) -> Upstream:
    """Add the variables of the server's `envFile`. Those in `env` win over them."""
    if not server.envFile:
        return server
    path = folder / Path(server.envFile).expanduser()
    try:
        text = decode_utf8(path.read_bytes())
    except (OSError, Mistakes) as error:
        raise ValueError(f"its envFile cannot be read: {error}") from None
    found = dotenv_values(stream=StringIO(text), interpolate=False)
    env = {name: value for name, value in found.items() if value is not None}
    return server.model_copy(update={"env": env | server.env})
