"""The hook as a real process, against the real API in the test's own process."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from uuid import uuid4

import pytest
from django.db import connection
from django.test import Client

from agentops.tasks.models import Task
from tests.driving import run_all, set_policy

POLICY = (files("agentops.starter") / "coding_agents.yaml").read_text()
PROGRAM = [sys.executable, "-m", "agentops_gate"]


class Bridge(BaseHTTPRequestHandler):
    """Hands each request to Django, after the work that a worker would have done by then."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {
            name: self.headers.get(name, "") for name in ("Authorization", "Idempotency-Key")
        }
        self.server.before(self.command, self.path)
        run_all()
        response = Client().generic(
            self.command, self.path, body, "application/json", headers=headers
        )
        connection.close()
        self.send_response(response.status_code)
        self.end_headers()
        self.wfile.write(response.content)

    do_GET = do_POST = answer

    def log_message(self, *_): ...


class Hook:
    """Sends events in the form that each vendor's reference gives."""

    def __init__(self, agent, folder, **variables):
        self.agent, self.folder, self.session = agent, folder, "session-1"
        self.variables = os.environ | {"XDG_STATE_HOME": str(folder / "state")} | variables

    def event(self, name, **fields):
        if self.agent == "cursor":
            name = name[0].lower() + name[1:]
            common = {"conversation_id": self.session, "workspace_roots": [str(self.folder)]}
            return common | {"hook_event_name": name, "cursor_version": "3.0"} | fields
        return {
            "session_id": self.session,
            "cwd": str(self.folder),
            "hook_event_name": name,
        } | fields

    def start(self, wait=0):
        argv = [*PROGRAM, "hook", self.agent, "--wait", str(wait)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(argv, env=self.variables, **pipes)

    def send(self, event, wait=0):
        """Returns why the call is refused, or None."""
        process = self.start(wait)
        sent = event if isinstance(event, bytes) else json.dumps(event).encode()
        output, self.errors = process.communicate(sent, timeout=60)
        assert process.returncode == 0, self.errors
        return self.refusal(output)

    def refusal(self, output):
        self.answer = json.loads(output)
        if self.answer.get("permission") == "deny":
            assert self.agent == "cursor"
            return self.answer["agent_message"]
        specific = self.answer.get("hookSpecificOutput", {})
        if specific.get("permissionDecision") == "deny":
            assert self.agent != "cursor"
            return specific["permissionDecisionReason"]
        return None

    def before(self, tool, args, **fields):
        self.call = {"tool_name": tool, "tool_input": args, "tool_use_id": uuid4().hex} | fields
        return self.event("PreToolUse", **self.call)

    def ask(self, command, wait=0, **args):
        tool = "Shell" if self.agent == "cursor" else "Bash"
        return self.send(self.before(tool, {"command": command} | args), wait)

    def tell(self, name, **fields):
        assert self.send(self.event(name, **self.call, **fields)) is None
        run_all()

    def ran(self, output):
        response = {
            "claude-code": {
                "tool_response": {"stdout": output, "stderr": "", "interrupted": False}
            },
            "codex": {"tool_response": output},
            "cursor": {"tool_output": json.dumps({"exitCode": 0, "stdout": output})},
        }
        self.tell("PostToolUse", **response[self.agent])


def latest_task():
    return Task.objects.latest("created_at")


@pytest.fixture
def bridge(db):
    set_policy(POLICY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Bridge) as server:
        server.before = lambda method, path: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def hook(request, bridge, api, tmp_path):
    token = api.agent.headers["Authorization"].removeprefix("Bearer ")
    url = f"http://127.0.0.1:{bridge.server_port}"
    agent = getattr(request, "param", "claude-code")
    return Hook(agent, tmp_path.resolve(), AGENTOPS_URL=url, AGENTOPS_TOKEN=token)


for_each_agent = pytest.mark.parametrize("hook", ["claude-code", "codex", "cursor"], indirect=True)
