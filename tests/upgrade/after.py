"""Today's code on the release's data, and the people who see its waiting work to the end."""

import time
from contextlib import suppress

from tests.upgrade.before import usd
from tests.upgrade.snapshots import take_snapshot
from tests.waiting import until

SECONDS_TO_FINISH = 120
# By the kind of approval.
DECISIONS = {
    "call": {"decision": "approve"},
    "change": {"decision": "approve"},
    "outcome": {"decision": "happened", "result": "receipt from the operator"},
    "question": {"decision": "answer", "result": usd("45.00")},
    "escalation": {"decision": "retry"},
}


class NewInstallation:
    """It listens where the old one did, so the users keep their addresses and tokens."""

    def __init__(self, old, site, app):
        self.old, self.site, self.app = old, site, app
        self.bot, self.alice, self.bob = old.bot, old.alice, old.bob
        self.tasks = dict(old.tasks)
        # The API's answer to each decision on an old approval, by the approval's id.
        self.decisions = {}
        site.up()
        self.snapshot = take_snapshot(self.alice)
        self.was_halted = self.alice.get("/kill-switch")["halted"]

    def finish_the_work(self):
        """Gives each task what it waits for. It judges nothing, so that the checks can."""
        # It would find the mended code within a minute. Resuming it below spares that wait.
        self.operate("crashed", "pause")
        self.app.mend()
        release = self.bob.post("/kill-switch/release", reason="We have upgraded")
        self.alice.decide(release["approval"])
        self.try_the_full_limit()
        self.decide_the_old_approvals()
        self.finish_the_outside_calls()

        self.alice.post("/breakers/tool/print_label/reset", reason="The printer works")
        self.operate("paused", "resume")
        self.operate("paused", "events/delivered", to="the door")
        self.operate("listening", "events/delivered", to="the door")
        self.operate("sleeping", "cancel")
        self.operate("crashed", "resume")
        self.tasks["rerun"] = self.operate("failed", "rerun")["id"]
        self.tasks["INV-1 again"] = self.bot.submit("invoice", number="INV-1")

        give_up_at = time.monotonic() + SECONDS_TO_FINISH
        while self.open_tasks() and time.monotonic() < give_up_at:
            time.sleep(0.5)

    def try_the_full_limit(self):
        """This comes before the pending policy, which makes room in the limit."""
        self.tasks["new text"] = self.bot.submit("order", name="new text", needs="text")
        with suppress(AssertionError):
            until(lambda: self.task("new text")["waiting_for"] == "limit")
        self.text_under_the_old_policy = self.task("new text")

    def decide_the_old_approvals(self):
        """The policy goes first, because it makes every waiting call pass the gate again."""
        approvals = self.old.snapshot["approvals"].values()
        pending = [approval for approval in approvals if approval["status"] == "pending"]
        for approval in sorted(pending, key=lambda each: each["kind"] != "change"):
            body = DECISIONS[approval["kind"]] | {"digest": approval["digest"]}
            path = f"/approvals/{approval['id']}/decisions"
            checker = self.bob if "alice" in approval["votes"] else self.alice
            if approval["task"] == self.tasks["own amount"]:
                self.approving_her_own_amount = self.alice.http.post(path, json=body)
                checker = self.bob
            self.decisions[approval["id"]] = checker.http.post(path, json=body)

    def finish_the_outside_calls(self):
        offered, claimed = (f"/calls/{self.tasks[name]}" for name in ("offered", "claimed"))
        self.claims = {
            "offered": self.bot.http.post(f"{offered}/claim"),
            "claimed by another": self.bot.http.post(f"{claimed}/claim", json={"claimant": "new"}),
            "claimed again": self.bot.http.post(f"{claimed}/claim", json={"claimant": "first run"}),
        }
        for call in (offered, claimed):
            self.bot.http.post(f"{call}/report", json={"result": "refunded by hand"})
        labels = ["small", "large", "new"]
        self.client_said = self.app.run_outside_agent(self.old.release, self.bot, *labels, wait=60)

    def operate(self, name, action, **body):
        return self.alice.post(f"/tasks/{self.tasks[name]}/{action}", **body)

    def task(self, name):
        return self.alice.get(f"/tasks/{self.tasks[name]}")

    def open_tasks(self):
        """A line for each, which says what it waits for."""
        return [
            f"{task['input']} is {task['state']}: {task['waiting_note']}"
            for task in self.alice.every("/tasks")
            if not task["finished_at"] and task["workflow"] != "every_minute"
        ]
