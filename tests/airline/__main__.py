import json
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

import psutil
from playwright.sync_api import expect

from tests.airline.recordings import WRITES, load
from tests.e2e import auditing
from tests.e2e.conftest import follow
from tests.get_browser import launched
from tests.installation import Installation
from tests.waiting import until

LEASE_SECONDS = 15
STORIES_READ = 10
DECISIONS_PER_ROUND = 20


class Airline:
    def __init__(self, site, conversations):
        self.site = site
        self.conversations = conversations
        self.agent = site.add_user("agent", "agent")
        self.in_browser = site.add_user("browser-reviewer", "reviewer", "auditor")
        self.by_api = site.add_user("api-reviewer", "reviewer")
        self.operator = site.add_user("operator", "operator")
        self.tasks = []
        self.approvers = {}
        self.figures = {}

    def calls_made(self):
        """How often the tools were really called, by conversation and position."""
        log = self.site.home.path / "calls.jsonl"
        lines = log.read_text().splitlines() if log.exists() else []
        return Counter(tuple(json.loads(line)) for line in lines)

    def place(self, approval):
        return self.tasks.index(approval["task"]), approval["step"]

    def recorded(self, place):
        return self.conversations[place[0]][place[1] - 1]

    def submit(self):
        for number, calls in enumerate(self.conversations):
            input = {"calls": [{"tool": call["tool"], "args": call["args"]} for call in calls]}
            body = {
                "workflow": "conversation",
                "input": input,
                "metadata": {"conversation": number},
            }
            self.tasks.append(self.agent.post("/tasks", **body)["id"])

    def review(self, approval, reviewer):
        place = self.place(approval)
        assert approval["args"] == self.recorded(place)["args"]
        assert not self.calls_made()[place], "a write ran before its approval"
        self.approvers[place] = reviewer.name

    def approve_in_browser(self, page):
        page.goto("/approvals/")
        follow(page.locator("tbody a").first)
        button = page.get_by_role("button", name="Approve")
        button.wait_for()
        self.review(
            self.by_api.get(page.url.removeprefix(self.site.url).rstrip("/")), self.in_browser
        )
        page.get_by_label("Comment").fill("Matches what the customer asked for")
        follow(button)
        expect(page.locator(".notice.success")).to_contain_text("Approved")

    def decide_next(self, kinds=("call", "outcome")):
        """Approve a write, or settle an outcome by looking in the tools' own log."""
        for approval in self.by_api.get("/approvals", status="pending", limit=20)["items"]:
            if approval["kind"] not in kinds:
                continue
            place = self.place(approval)
            if approval["kind"] == "call":
                self.review(approval, self.by_api)
                self.by_api.decide(approval)
            elif self.calls_made()[place]:
                self.operator.decide(approval, "happened", result=self.recorded(place)["result"])
            else:
                self.operator.decide(approval, "did_not_happen")
            return approval
        return None

    def pending_calls(self):
        pending = self.by_api.every("/approvals", status="pending")
        return [approval for approval in pending if approval["kind"] == "call"]

    def approve(self, count):
        return [until(lambda: self.decide_next(["call"])) for _ in range(count)]

    def kill_workers_in_writes(self):
        """One write has had its effect when its worker dies, and one has not."""
        home = self.site.home.path
        for moment in ("before", "after"):
            (home / f"stall-{moment}").touch()
        self.approve(2)
        until(lambda: len(list(home.glob("stalled-*"))) == 2)
        pids = {int(file.name.split("-")[-1]) for file in home.glob("stalled-*")}
        for pid in pids:
            psutil.Process(pid).kill()
        self.figures["workers killed"] = len(pids)
        return self.site.sql("SELECT clock_timestamp()")[0][0]

    def halt_and_release(self):
        # While halted, no task gets as far as its next request.
        until(lambda: len(self.pending_calls()) >= 10)
        in_flight = self.operator.post("/kill-switch/trip", reason="drill")["in_flight"]
        held = self.approve(10)
        for approval in held:
            path = f"/tasks/{approval['task']}"
            until(lambda path=path: self.agent.get(path)["waiting_for"] == "kill_switch")
        assert not any(self.calls_made()[self.place(approval)] for approval in held)
        self.site.command("release", "--reason", "drill over")
        release, trip = self.operator.every("/audit", action="kill_switch")
        assert not self.operator.every(
            "/audit", action="attempt.started", since=trip["at"], until=release["at"]
        )
        self.figures |= {
            "in flight at the trip": len(in_flight),
            "approved writes held by the switch": len(held),
        }

    def finish(self):
        open_tasks = "SELECT count(*) FROM tasks_task WHERE finished_at IS NULL"

        def is_over():
            for _ in range(DECISIONS_PER_ROUND):
                if not self.decide_next():
                    return self.site.sql(open_tasks) == [(0,)]
            return False

        until(is_over, 300)

    def check_effects(self, killed_at):
        for task, calls in zip(self.tasks, self.conversations, strict=True):
            done = self.agent.get(f"/tasks/{task}")
            assert (done["state"], done["result"]) == (
                "completed",
                [call["result"] for call in calls],
            )
        places = [
            (n, p + 1) for n, calls in enumerate(self.conversations) for p in range(len(calls))
        ]
        writes = {place for place in places if self.recorded(place)["tool"] in WRITES}
        made = self.calls_made()
        assert made.keys() == set(places)
        assert {made[place] for place in writes} == {1}
        assert self.approvers.keys() == writes

        answers = Counter(
            each["decisions"][0]["decision"] for each in self.operator.every("/approvals")
        )
        assert answers["happened"] >= 1
        assert answers["approve"] - len(writes) == answers["did_not_happen"] >= 1
        takeovers = self.operator.every("/audit", action="task.taken_over")
        slowest = max(
            datetime.fromisoformat(each["at"]) - killed_at for each in takeovers
        ).total_seconds()
        assert slowest <= LEASE_SECONDS + 5
        self.figures |= {
            "tasks completed": len(self.tasks),
            "calls": len(places),
            "writes, each made once": len(writes),
            "reads repeated": made.total() - len(places),
            "decisions": dict(answers),
            "tasks taken over": len(takeovers),
            f"slowest takeover, with a lease of {LEASE_SECONDS} s": f"{slowest:.1f} s",
        }

    def check_search(self, page):
        by_reservation = {}
        for number, calls in enumerate(self.conversations):
            for position, call in enumerate(calls, 1):
                if reservation := call["args"].get("reservation_id"):
                    by_reservation.setdefault(reservation, []).append((number, position))
        for reservation, places in by_reservation.items():
            found = {
                (
                    event["action"],
                    event["actor"],
                    self.tasks.index(event["task"]),
                    event["body"].get("step"),
                )
                for event in self.in_browser.every("/audit", q=reservation)
            }
            for place in places:
                assert ("attempt.started", "system", *place) in found
                if place in self.approvers:
                    assert ("approval.approved", self.approvers[place], *place) in found
        approved = [
            (name, place)
            for name, places in by_reservation.items()
            for place in places
            if place in self.approvers
        ]
        for reservation, place in approved[:: len(approved) // STORIES_READ + 1]:
            words = f"#{reservation.lower()} tool:{self.recorded(place)['tool']}"
            # Several conversations change the same reservation. A task's input has all of its
            # reservations, so the search also lists its calls for the others.
            answer = auditing.ask(page, f"{words} task:{self.tasks[place[0]]}", reservation)
            assert answer.review.startswith("Approved by "), answer
            assert reservation in answer.seen, answer
            assert "Why they were asked" in answer.seen, answer
            assert (answer.outcome, answer.evidence) == ("done", "complete"), answer
        self.figures["reservation ids found with their calls and approvers"] = len(by_reservation)


def main(path):
    settings = {
        "AGENTOPS_APPS": "tests.airline.app",
        "AIRLINE_RECORDINGS": str(Path(path).resolve()),
    }
    with (
        tempfile.TemporaryDirectory() as directory,
        Installation(directory, **settings) as site,
        launched() as browser,
    ):
        airline = Airline(site.up("--workers", "2"), load(path))
        page = airline.in_browser.sign_in(browser)
        started = time.monotonic()
        airline.submit()
        airline.approve_in_browser(page)
        airline.approve(30)
        killed_at = airline.kill_workers_in_writes()
        airline.approve(20)
        airline.halt_and_release()
        airline.finish()
        airline.figures["time"] = f"{time.monotonic() - started:.0f} s"
        airline.check_effects(killed_at)
        airline.check_search(page)
    for name, figure in airline.figures.items():
        print(f"{name}: {figure}")


if __name__ == "__main__":
    main(*sys.argv[1:])
