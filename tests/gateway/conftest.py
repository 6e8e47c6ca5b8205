"""The gateway and the engine in this process, in front of a scripted MCP server on loopback."""

import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest

from agentops.agents.mcp_gateway import connections
from agentops.api import mcp
from agentops.sdk import registry
from agentops.sdk.mcp_config import Upstream
from tests.driving import run_all, set_policy

POLICY = """
tools:
  crm__look: {effect: read, loop_allowed: true}
  crm__refund: {sensitive: true}
  crm__certain: {category: internal, on_error: not_done}
  "crm__*": {category: internal, loop_allowed: true}
"""
HANG_UP = "hang up"


def listed(name, **schema):
    return {"name": name, "inputSchema": {"type": "object"} | schema}


class Server(ThreadingHTTPServer):
    """It speaks the protocol of 2025, which has sessions."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.tools = [listed(name) for name in ("look", "note", "refund", "certain")]
        self.result = {"content": [{"type": "text", "text": "done"}], "structuredContent": {"n": 1}}
        self.sessions = set()
        # The session, tool and arguments of each call that it took.
        self.calls = []
        # By method: the status and headers of its next answers, or HANG_UP.
        self.failures = defaultdict(list)
        self.during_call = lambda: None

    def configure(self, **options):
        url = f"http://127.0.0.1:{self.server_port}/mcp?key=hush"
        registry.upstreams["crm"] = Upstream(url=url, **options)

    def used_sessions(self):
        return [session for session, _, _ in self.calls]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server, method, session = self.server, request["method"], self.headers["Mcp-Session-Id"]
        if server.failures[method]:
            failure = server.failures[method].pop(0)
            return None if failure == HANG_UP else self.answer(*failure)
        if method == "initialize":
            server.sessions.add(session := uuid4().hex)
            about = {"name": "crm", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about}
        elif session not in server.sessions:
            return self.answer(404 if session else 400)
        elif method == "tools/list":
            result = {"tools": server.tools}
        elif method == "tools/call":
            server.calls.append(
                (session, request["params"]["name"], request["params"]["arguments"])
            )
            server.during_call()
            result = server.result
        else:
            return self.answer(202)
        headers = {"Content-Type": "application/json", "Mcp-Session-Id": session}
        reply = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        return self.answer(200, headers, json.dumps(reply).encode())

    def do_GET(self):
        self.answer(405)

    def do_DELETE(self):
        self.server.sessions.discard(self.headers["Mcp-Session-Id"])
        self.answer(200)

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_): ...


class Agent:
    """An MCP client. No worker runs until the test says so, so the gateway waits for none."""

    def __init__(self, client):
        self.client = client

    def tools(self):
        return {
            tool["name"]: tool for tool in self.client.mcp("tools/list").json()["result"]["tools"]
        }

    def send(self, tool, conversation="", **args):
        meta = {"agentops/conversation": conversation}
        return self.client.mcp("tools/call", name=tool, arguments=args, _meta=meta).json()["result"]

    def status(self, answer):
        return self.send("agentops_status", id=about(answer)["id"])

    def call(self, tool, conversation="", **args):
        """Send the call, let a worker look at it, and return how it then stands."""
        answer = self.send(tool, conversation, **args)
        run_all()
        return self.status(answer)


def about(answer):
    return answer["_meta"]["agentops"]


def content(answer):
    """What a model sees in a client that passes on only `content`."""
    return "\n".join(part["text"] for part in answer["content"])


def structured(answer):
    """What a model sees in a client that passes on only `structuredContent`."""
    return str(answer["structuredContent"])


@pytest.fixture
def server(db, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.configure()
        set_policy(POLICY)
        yield server
        for connection in list(connections._connections.values()):
            connection.loop.call_soon_threadsafe(connection.retire)
        server.shutdown()


@pytest.fixture
def agent(api, server, monkeypatch):
    monkeypatch.setattr(mcp, "WAIT_SECONDS", 0)
    return Agent(api.agent)
