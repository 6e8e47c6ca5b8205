"""What lies outside AgentOps: the app's directory, a model, a webhook's receiver and a browser."""

import base64
import json
import re
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP

from tests.packages.environments import run
from tests.provider import Say

HERE = Path(__file__).parent
TOTP_STEP_SECONDS = 30


class AppDirectory:
    """The working directory of the app and of the outside agent, with the ledger of effects."""

    def __init__(self, path):
        self.path = path

    @classmethod
    def create(cls, path):
        path.mkdir()
        shutil.copy(HERE / "app.py", path / "shop.py")
        for name in ("outside_agent.py", "policy.yaml"):
            shutil.copy(HERE / name, path)
        (path / "ledger").touch()
        return cls(path)

    def copy(self, path):
        return AppDirectory(shutil.copytree(self.path, path))

    def effects(self):
        """The label and the detail of each effect, in order."""
        return [json.loads(line) for line in (self.path / "ledger").read_text().splitlines()]

    def mend(self):
        """Ends the faults that some of the app's tools and workflows have until now."""
        (self.path / "mended").touch()

    def run_outside_agent(self, release, user, *labels, wait):
        """Makes a refund for each label through the release's client, and says what came of it."""
        access = {"AGENTOPS_URL": user.url, "AGENTOPS_TOKEN": user.token}
        program = [release.python, "outside_agent.py", str(wait), *labels]
        return run(*program, cwd=self.path, **access).splitlines()


def call_through_gateway(user, label):
    """Asks for a credit as an MCP client would, and returns what AgentOps says of the call."""
    amount = {"amount": "5.00", "currency": "USD"}
    arguments = {"label": label, "amount": amount, "agentops_idempotency_key": label}
    params = {"name": "give_credit", "arguments": arguments}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    accept = {"Accept": "application/json, text/event-stream"}
    answer = user.http.post(f"{user.url}/mcp", json=request, headers=accept)
    return answer.raise_for_status().json()["result"]["_meta"]["agentops"]


def answer_as_model(heard):
    """`support` ships, pays and answers. `planner` hands in a plan, and answers."""
    if heard.instructions.startswith("Plan."):
        plan = {"steps": [{"id": "sent", "tool": "ship", "args": {"label": "planner"}}]}
        replies = [Say(calls=[("c1", "submit_plan", {"plan": plan})]), Say("Planned and shipped.")]
    else:
        payment = {"label": "agent", "amount": {"amount": "90.00", "currency": "USD"}}
        replies = [
            Say("I ship it first.", [("c1", "ship", {"label": "agent first"})]),
            Say("Now I pay.", [("c2", "pay", payment)]),
            Say("Shipped and paid."),
        ]
    return replies[heard.turn]


class Receiver(ThreadingHTTPServer):
    """Takes notifications, and keeps the path, headers and body of each."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ReceiverHandler)
        self.address, self.requests = f"127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def sent_to(self, path):
        return [(headers, body) for to, headers, body in self.requests if to == path]


class ReceiverHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, dict(self.headers), body))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_): ...


class Browser(httpx.Client):
    """Enough of a browser for the console's forms."""

    def __init__(self, url):
        super().__init__(base_url=url, follow_redirects=True, trust_env=False, timeout=90)

    def submit(self, page, **fields):
        token = {"csrfmiddlewaretoken": self.cookies["agentops_csrf"]}
        return self.post(page.url, data=fields | token).raise_for_status()

    def enter_password(self, user):
        """Returns the page that follows."""
        return self.submit(self.get("/sign-in/"), username=user.name, password=user.password)

    def set_up_totp(self, user):
        """Returns the secret. The page first asks for the password again."""
        page = self.submit(self.get("/account/2fa/totp/activate/"), password=user.password)
        secret = re.search(r"\b[A-Z2-7]{32}\b", page.text)[0]
        self.submit(page, code=totp_code(secret))
        return secret

    def is_signed_in(self):
        return self.get("/", follow_redirects=False).status_code == 200


def totp_code(secret, steps_ahead=0):
    generator = TOTP(base64.b32decode(secret), 6, SHA1(), TOTP_STEP_SECONDS)
    return generator.generate(time.time() + steps_ahead * TOTP_STEP_SECONDS).decode()
