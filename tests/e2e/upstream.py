"""Someone else's MCP server: python -m tests.e2e.upstream LOG [PORT]"""

import itertools
import os
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, ToolAnnotations

server, log = MCPServer("crm"), Path(sys.argv[1])
counter = itertools.count(1)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def whoami() -> int:
    """It claims to be a read."""
    return os.getpid()


@server.tool()
def count() -> str:
    """It keeps state, as a browser does."""
    return f"{os.getppid()} {os.getpid()} {next(counter)}"


@server.tool()
def note(text: str) -> str:
    with log.open("a") as file:
        file.write(f"{text}\n")
    if text == "crash":
        os._exit(1)
    if text == "error":
        raise RuntimeError("the index is full")
    if text == "invalid":
        raise MCPError(INVALID_PARAMS, "the receipt is invalid")
    return f"noted {text}"


if sys.argv[2:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
