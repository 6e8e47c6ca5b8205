"""The ways in which people and programs reach the installation.

Each of them raises `Refused`, with the words that its user would read, unless it succeeds.
"""

import json
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from uuid import uuid4

import httpx
from agentops_gate import Gate
from bs4 import BeautifulSoup

from tests.waiting import until


class Refused(Exception):
    pass


class Users:
    """One user with every role, a coding agent, a host and a webhook's receiver."""

    def __init__(self, site, collector):
        self.site, self.collector, self.folder = site, collector, site.log.parent
        self.user = site.add_user("user", "agent", "reviewer", "operator", "auditor", "admin")
        self.reviewer = site.add_user("reviewer", "reviewer", "operator")
        self.agent = site.add_user("agent", "agent")
        self.gate = Gate(site.url, self.agent.token)
        self.browser = httpx.Client(base_url=site.url, timeout=90, follow_redirects=True)
        self.notices = []
        self._started = ExitStack()

    def __enter__(self):
        self.site.command("policy", "apply", str(files("agentops.starter") / "coding_agents.yaml"))
        self._start_webhook()
        self._start_host()
        typed = {"username": self.reviewer.name, "password": self.reviewer.password}
        assert self.send_form("/sign-in/", typed)[1] == "/"
        # The cases that act on a task share these, so that their own counts of rows stay exact.
        self.answered = self.start("assistant", {"prompt": "Hello"})["id"]
        self.waiting = self.start("batch_of_lines", {"size": 2})["id"]
        return self

    def __exit__(self, *_):
        self._started.close()

    def api(self, method, path, user=None, **request):
        response = (user or self.user).http.request(method, path, **request)
        if response.is_error:
            raise Refused(f"{response.status_code} {response.text}")
        return response.json()

    def start(self, workflow, input, **more):
        """Start a task, and return it once it has completed or waits for someone."""
        body = {"workflow": workflow, "input": input} | more
        return self.settled(self.api("POST", "/tasks", json=body))

    def settled(self, task):
        """Follow a task until it has ended or waits for something other than the host."""
        path = f"/tasks/{task['id']}"

        def at_rest():
            task = self.user.get(path, follow=True)
            return (task["finished_at"] or task["waiting_for"] not in (None, "host")) and task

        task = until(at_rest, 600)
        if task["error"]:
            raise Refused(task["error"])
        # That is where the engine leaves a task when it has failed itself.
        assert task["waiting_for"] != "code", task["waiting_note"]
        return task

    def page(self, method, address, **request):
        """Return the page that a request leads to, and its address."""
        response = self.browser.request(method, address, **request)
        page = BeautifulSoup(response.text, "html5lib")
        if response.is_error:
            words = (page.main or page).get_text(" ")
            raise Refused(f"{response.status_code} {' '.join(words.split())}")
        return page, response.url.path

    def send_form(self, address, typed, **request):
        """Open a form, and send it with its hidden fields and what is typed."""
        page, _ = self.page("GET", address)
        hidden = page.select("main form[method=post] input[type=hidden]")
        data = {field["name"]: field.get("value", "") for field in hidden} | typed
        return self.page("POST", address, data=data, **request)

    def start_by_form(self, workflow, typed, **request):
        _, path = self.send_form(f"/tasks/new/?workflow={workflow}", typed, **request)
        return self.settled({"id": path.split("/")[2]})

    def hook(self, event, *options, size=0):
        """Send Claude Code's event to the hook, with spaces after it up to `size` bytes."""
        variables = {
            "AGENTOPS_URL": self.site.url,
            "AGENTOPS_TOKEN": self.agent.token,
            "XDG_STATE_HOME": str(self.folder),
        }
        done = subprocess.run(
            [sys.executable, "-m", "agentops_gate", "hook", "claude-code", *options],
            input=json.dumps(event).encode().ljust(size),
            env=self.site.env | variables,
            capture_output=True,
            timeout=90,
        )
        if done.stderr or b'"deny"' in done.stdout:
            raise Refused((done.stdout + done.stderr).decode())

    def hook_event(self, tool, **arguments):
        """Return the event before a call, in a session of its own."""
        return {
            "hook_event_name": "PreToolUse",
            "session_id": uuid4().hex,
            "cwd": str(self.folder),
            "tool_name": tool,
            "tool_input": arguments,
            "tool_use_id": uuid4().hex,
        }

    def _start_host(self):
        host = Gate(self.site.url, self.site.add_user("host", "agent").token).host()

        @host.tool
        def hosted_text(size: int) -> str:
            return "x" * (size - len('""'))

        thread = threading.Thread(target=host.serve, daemon=True)
        thread.start()
        self._started.callback(thread.join, 30)
        self._started.callback(host.stop)

    def _start_webhook(self):
        notices = self.notices

        class Receiver(BaseHTTPRequestHandler):
            def do_POST(self):
                notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_): ...

        server = self._started.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Receiver))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._started.callback(server.shutdown)
        address = f"http://127.0.0.1:{server.server_port}"
        self.site.command("notify", "add", "shop", address, "--webhook", "--topic", "tasks")
