"""Fills an installation of the release, as its users would, and stops it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from tests.installation import User
from tests.packages.environments import run
from tests.upgrade.snapshots import take_snapshot
from tests.upgrade.world import Browser, call_through_gateway
from tests.waiting import until

USERS = {
    "bot": ["--role", "agent"],
    "alice": ["--role", "reviewer", "operator", "auditor", "--group", "finance"],
    "bob": ["--role", "reviewer", "operator"],
}
# The orders that are left waiting: for each name, what it needs and what it then waits for.
WAITING_ORDERS = {
    "unapproved": ("payment", "approval"),
    "edited": ("payment", "approval"),
    "half approved": ("large payment", "approval"),
    "approved in the halt": ("payment", "approval"),
    "in doubt": ("lost answer", "outcome"),
    "asking": ("answer", "person"),
    "own amount": ("answer and payment", "person"),
    "escalated": ("courier or operator", "person"),
    "stuck undoing": ("courier", "person"),
    "sleeping": ("a day", "timer"),
    "listening": ("two events", "event"),
    "paused": ("event", "event"),
    "parent": ("children", "children"),
    "behind a breaker": ("label", "breaker"),
    "over the limit": ("text", "limit"),
    "crashed": ("mended code", "code"),
}
PLAN = """
name: Ship and pay
steps:
  - {id: shipped, tool: ship, args: {label: plan first}}
  - {id: paid, tool: pay, args: {label: $input.name, amount: 90.00 USD}, because: It is due}
  - {id: never, tool: ship, args: {label: plan skipped}, when: 'shipped == ""'}
result: [$shipped, $paid]
"""
KEYED_ORDER = {
    "json": {"workflow": "order", "input": {"name": "keyed", "needs": "nothing"}},
    "headers": {"Idempotency-Key": "order-1"},
}


class OldInstallation:
    """An installation of the release, and what its users remember of it."""

    def __init__(self, release, site, app, receiver):
        self.release, self.site, self.app, self.receiver = release, site, app, receiver
        self.folder = site.log.parent
        # The id of each task, by the name that its effects have in the ledger.
        self.tasks = {}

    def fill(self):
        self.site.up()
        self.set_up()
        self.finish_some_work()
        self.export_and_archive()
        self.leave_work_waiting()
        self.leave_outside_calls_open()
        self.halt()
        self.snapshot = take_snapshot(self.alice)
        # Last, so that its timer is still running when the release stops.
        self.tasks["nap"] = self.bot.submit("nap", name="nap")
        until(lambda: self.task("nap")["waiting_for"])
        assert self.site.interrupt() == 0
        self.stopped_at = datetime.now(UTC)
        self.back_up()

    def set_up(self):
        site, address = self.site, self.receiver.address
        with ThreadPoolExecutor(2) as pool:
            self.bot, self.alice, self.bob = pool.map(self.add_user, USERS)
            commands = [
                ["notify", "add", "erp", f"http://{address}/erp", "--webhook"],
                ["notify", "add", "desk", f"json://{address}/desk", "--topic", "kill_switch"],
                ["policy", "apply", "policy.yaml"],
                ["audit", "key"],
            ]
            printed = list(pool.map(lambda arguments: site.command(*arguments), commands))
        self.webhook_secret, self.public_key = printed[0], printed[-1]
        with Browser(site.url) as browser:
            browser.enter_password(self.alice)
            self.totp_secret = browser.set_up_totp(self.alice)
        self.alice.post("/schedules/every_leap_day/pause", reason="Not this year")
        self.alice.post("/breakers/tool/print_label/trip", reason="The printer is jammed")
        self.kinds_of_value = run(self.release.python, "shop.py", cwd=self.app.path).split()
        schemas = self.bot.get("/openapi.json")["components"]["schemas"]
        self.reasons_to_wait = set(schemas["WaitingFor"]["enum"])

    def add_user(self, name):
        password = self.site.home.secret("test-password")
        self.site.command("user", "add", name, *USERS[name], "--password-stdin", stdin=password)
        return User(self.site.url, name, password, self.site.command("token", "create", name))

    def finish_some_work(self):
        self.order("paid", "payment")
        self.order("rejected", "payment")
        self.order("texted", "text")
        self.order("degraded", "courier if possible")
        self.tasks["keyed"] = self.bot.http.post("/tasks", **KEYED_ORDER).json()["id"]
        self.tasks["failed"] = self.bot.submit("committed_order", name="failed")
        self.tasks["INV-1"] = self.bot.submit("invoice", number="INV-1")
        # These show how the release itself passes each value on.
        values = self.pass_values("released")
        for name in ("paid", "INV-1", *values):
            self.alice.decide(self.request_of(name))
        self.alice.decide(self.request_of("rejected"), "reject", comment="We never ordered it")
        for name in self.tasks:
            until(lambda name=name: self.task(name)["finished_at"])

    def export_and_archive(self):
        self.export = self.folder / "export.jsonl"
        self.site.command("audit", "export", self.export)
        self.site.command("audit", "archive", "--older-than", "0")
        stored = self.site.home.path / "archives"
        self.archives = shutil.copytree(stored, self.folder / "archives")

    def leave_work_waiting(self):
        for name, (needs, _) in WAITING_ORDERS.items():
            self.order(name, needs)
        values = self.pass_values("upgraded")
        self.tasks["agent"] = self.bot.submit("support", prompt="Settle order 7")
        self.tasks["planner"] = self.bot.submit("planner", prompt="Ship order 8")
        self.tasks["plan"] = self.bot.post("/plans", plan=PLAN, input={"name": "plan"})["id"]
        self.tasks["INV-2"] = self.bot.submit("invoice", number="INV-2")
        for name in ("agent", "planner", "plan", "INV-2", *values):
            self.wait_until(name, "approval")
        self.tasks["INV-2 again"] = self.bot.submit("invoice", number="INV-2")
        self.wait_until("INV-2 again", "timer")
        for name, (_, reason) in WAITING_ORDERS.items():
            self.wait_until(name, reason)

        self.alice.decide(self.request_of("half approved"), comment="Finance agrees")
        self.bob.decide(self.request_of("edited"), "edit", args={"amount": usd("9.00")})
        self.alice.decide(self.request_of("own amount"), "answer", result=usd("70.00"))
        self.wait_until("own amount", "approval")
        self.bot.post(f"/tasks/{self.tasks['listening']}/events/signed", by="Ada")
        self.alice.post(f"/tasks/{self.tasks['paused']}/pause", reason="Ask the customer")
        self.wait_until("paused", "pause")
        # An operator is asked only once the lost request can no longer land.
        self.request_of("in doubt")
        wider = (self.app.path / "policy.yaml").read_text().replace("calls: 1,", "calls: 9,")
        self.bob.post("/policy", source=wider, reason="More texts")

    def leave_outside_calls_open(self):
        said = self.app.run_outside_agent(self.release, self.bot, "small", "large", wait=0)
        assert said == ["refunded small", "undecided large"]
        for name in ("offered", "claimed"):
            call = self.bot.post("/calls", tool="refund", args={"label": name, "amount": "5.00"})
            assert call["status"] == "ready"
            self.tasks[name] = call["id"]
        claim = self.bot.post(f"/calls/{self.tasks['claimed']}/claim", claimant="first run")
        self.go_ahead = claim["go_ahead"]
        self.tasks["credit"] = call_through_gateway(self.bot, "credit")["id"]
        self.wait_until("credit", "approval")

    def halt(self):
        self.alice.post("/kill-switch/trip", reason="We are upgrading")
        self.alice.decide(self.request_of("approved in the halt"))
        self.wait_until("approved in the halt", "kill_switch")
        self.order("submitted in the halt", "nothing")
        self.wait_until("submitted in the halt", "kill_switch")

    def back_up(self):
        """Keeps what the manual says to keep with a backup, and the world as it is now."""
        self.backup = self.folder / "agentops.dump"
        self.site.command("backup", self.backup)
        self.kept_files = self.folder / "kept"
        for name in ("seals", "archives"):
            shutil.copytree(self.site.home.path / name, self.kept_files / name)
        (self.kept_files / "keys").mkdir()
        shutil.copy(self.site.home.path / "keys/audit", self.kept_files / "keys")
        self.app_at_backup = self.app.copy(self.folder / "app at backup")

    def order(self, name, needs):
        body = {"input": {"name": name, "needs": needs}, "metadata": {"customer": "C-17"}}
        self.tasks[name] = self.bot.post("/tasks", workflow="order", **body)["id"]

    def pass_values(self, prefix):
        """Starts a task for each kind of value, and returns their names."""
        names = {f"{prefix} {kind}": kind for kind in self.kinds_of_value}
        for name, kind in names.items():
            self.tasks[name] = self.bot.submit("pass_value", name=name, kind=kind)
        return list(names)

    def task(self, name):
        return self.alice.get(f"/tasks/{self.tasks[name]}")

    def request_of(self, name):
        return self.alice.request_of(self.tasks[name])

    def wait_until(self, name, reason):
        try:
            until(lambda: self.task(name)["waiting_for"] == reason)
        except AssertionError:
            raise AssertionError(f"{name} never waited for {reason}: {self.task(name)}") from None


def usd(amount):
    return {"amount": amount, "currency": "USD"}
