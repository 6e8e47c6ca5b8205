"""Puts real ids and names into generated requests, which would else end at a 404 or a 422."""

import json
import math
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from itertools import count

from agentops.demo.desk import INVOICES
from tests.waiting import until

# Schemathesis sends only text that UTF-8 can hold, and nothing long or deep.
AWKWARD_TEXT = ["\ud800", "a\x00b", "\u202e", "%_\\'\"", "9" * 5000, "x" * 300_000, " ", ""]
AWKWARD_JSON = [*AWKWARD_TEXT, 10**400, -(2**63) - 1, math.nan, {"\ud800": "\x00"}, [[[[{}]]]]]
DECISIONS = {
    "call": ["approve", "reject", "edit", "send_back", "recall"],
    "question": ["answer"],
    "outcome": ["happened", "did_not_happen"],
    "escalation": ["retry", "supply", "roll_back", "fail"],
    "change": ["approve", "reject"],
}
PLAN = "steps:\n  - {tool: fetch_invoice, args: {number: INV-1004}}\n  - tool: read_balance\n"
MAX_WAIT_SECONDS = 0.05
HOST = {"process": "one", "functions": ["print_label"]}
TOMORROW = datetime.now(UTC).date() + timedelta(days=1)


class Steering:
    """The colleague makes what the user is to decide, and seconds the release of the switch."""

    def __init__(self, user, colleague, dice):
        self.user, self.colleague, self.dice = user, colleague, dice
        self.numbers, self.successes = count(), Counter()
        self.plan = user.post("/plans", plan=PLAN)["id"]

    def steer(self, case):
        with suppress(LookupError, TypeError, ValueError):
            if MAX_WAIT_SECONDS < float(case.query["wait"]) <= 300:
                case.query["wait"] = MAX_WAIT_SECONDS
        if case.operation.label == "POST /api/v1/files":
            # Its body is bytes, so nothing below fits it.
            if not self.successes[case.operation.label]:
                case.query = {"name": "a.bin"}
            return
        # Until a route has succeeded, it gets nothing but what should work.
        is_plain = not self.successes[case.operation.label]
        if not is_plain and self.dice.random() < 0.15:
            return
        route = case.operation.path.removeprefix("/api/v1")
        in_path, in_body = self._real(case.operation.method.upper(), route)
        case.path_parameters = dict(case.path_parameters or {}) | in_path
        if is_plain:
            case.query = {}
            case.headers.pop("Idempotency-Key", None)
            case.headers.pop("Last-Event-ID", None)
            if case.operation.method.upper() == "POST":
                case.body, case.media_type = in_body, "application/json"
            return
        if case.query and self.dice.random() < 0.8:
            case.query.pop("cursor", None)
            case.query.pop("check", None)
        if isinstance(case.body, dict):
            body = case.body | {k: v for k, v in in_body.items() if self.dice.random() < 0.9}
            # As bytes, because schemathesis itself cannot validate a lone surrogate.
            is_spoiled = self.dice.random() < 0.4
            case.body = json.dumps(self._spoiled(body)).encode() if is_spoiled else body

    def tidy(self, case, response):
        """A halt or an open breaker would leave the other routes only waiting tasks to work on."""
        if response.status_code >= 300:
            return
        self.successes[case.operation.label] += 1
        if "/kill-switch/" in case.operation.path:
            if approval := self.user.post("/kill-switch/release", reason="Go on")["approval"]:
                self.colleague.decide(approval)
        elif case.operation.path.endswith("/trip"):
            path = case.formatted_path.removeprefix("/api/v1").removesuffix("/trip")
            self.user.http.post(f"{path}/reset", json={"reason": "Go on"})

    def _real(self, method, route):
        """Values for the path, and for the body."""
        pick, number, reason = self.dice.choice, next(self.numbers), {"reason": "A test"}
        submission = {"on_behalf_of": pick([None, "demo-auditor"]), "priority": pick([0, 100])}
        match method, *route.strip("/").split("/"):
            case "POST", "tasks":
                workflow, input = self._work()
                return {}, {"workflow": workflow, "input": input} | submission
            case "POST", "tasks", "rerun":
                return {}, {"waiting_for": "code", "workflow": pick(["", "pay_invoice"])} | reason
            case "POST", "plans":
                plan = pick([PLAN, {"name": "a", "steps": [{"tool": "read_balance", "args": {}}]}])
                return {}, {"plan": plan} | submission
            case _, "tasks", "{id}", "plan":
                return {"id": self.plan}, {}
            case _, "tasks", "{id}", "steps", _, "request":
                return {"id": self.agent_task, "position": pick([1, 3])}, {}
            case _, "tasks", "{id}", "rerun" if self.dice.random() < 0.5:
                changes = {"from_step": pick([None, 2]), "dry_run": True, "model": None}
                return {"id": self.agent_task}, changes | reason
            # The stream of an open task would not end.
            case _, "tasks", "{id}", "rerun" | "stream":
                return {"id": self._failed_task()}, reason
            case _, "tasks", "{id}", "events", _:
                return {"id": self._waiting_task(), "name": pick(["delivered", "other"])}, {}
            case "POST", "tasks", "{id}", _:
                return {"id": self._waiting_task()}, reason
            case ("GET", "tasks", "{id}", *_) | ("GET", "audit", "tasks", "{id}"):
                return {"id": pick(self.user.get("/tasks")["items"])["id"]}, {}
            case "GET", "files", _:
                uploaded = self.user.http.post("/files?name=a.txt", content=b"%d" % number)
                return {"sha256": uploaded.json()["sha256"]}, {}
            case "POST", "host", "calls", *_:
                return {"id": self._hosted_call(is_claimed=True)}, {}
            case "POST", "host", route:
                self._hosted_call(is_claimed=False)
                return {}, HOST | ({"claimant": f"c{number}"} if route == "claim" else {"wait": 0})
            case "POST", "calls":
                return {}, self._call(number) | {"on_behalf_of": None}
            case _, "calls", "{id}", *rest:
                return {"id": self._ready_call(number, is_claimed=rest == ["report"])}, {}
            case "GET", "approvals", "{id}":
                return {"id": pick(self.user.get("/approvals")["items"])["id"]}, {}
            case _, "approvals", "{id}", "lines" | "stop":
                batch = self.user.request_of(self.user.submit("pay_month_end"))
                return {"id": batch["id"]}, reason if method == "POST" else {}
            case "POST", "approvals", *_:
                return self._decision(number)
            case "POST", "schedules", *_:
                return {"workflow": pick(self.user.get("/schedules")["items"])["workflow"]}, reason
            case "POST", "breakers", *_:
                return pick(
                    [{"scope": "tool", "name": "transfer"}, {"scope": "workflow", "name": "plan"}]
                ), reason
            case "POST", "deputies", "{user}", *rest:
                delegation = {"deputy": "demo-reviewer-4", "from": None, "until": str(TOMORROW)}
                if rest:
                    self.user.post("/deputies/demo-reviewer-3", **delegation)
                return {"user": "demo-reviewer-3"}, {} if rest else delegation
            case "POST", "policy":
                source = self.user.get("/policy")["source"] + f"# {number}\n"
                return {}, {"source": source, "replaces": None} | reason
            case "POST", "kill-switch", "release":
                self.colleague.post("/kill-switch/trip", **reason)
        return {}, reason if method == "POST" else {}

    def _work(self):
        payment = {"to": "north", "amount": {"amount": "25.00", "currency": "USD"}}
        invoice = {"number": self.dice.choice(sorted(INVOICES))}
        return self.dice.choice([("send_payment", payment), ("pay_invoice", invoice)])

    def _waiting_task(self):
        return self.user.submit("pay_on_delivery", number="INV-1004")

    @cached_property
    def agent_task(self):
        id = self.user.submit("payments_desk", prompt="Look up Birch Stationery")
        return self.user.get(f"/tasks/{id}", wait=30)["id"]

    def _failed_task(self):
        # Five failures in a row open the workflow's breaker.
        self.user.http.post("/breakers/workflow/pay_all_or_none/reset", json={"reason": "Go on"})
        id = self.user.submit("pay_all_or_none", first="INV-9999")
        return self.user.get(f"/tasks/{id}", wait=5)["id"]

    def _hosted_call(self, is_claimed):
        # Five reports of failure in a row open the tool's breaker, and the block is then skipped.
        self.user.http.post("/breakers/tool/print_label/reset", json={"reason": "Go on"})
        self.user.submit("labelling")
        if is_claimed:
            claim = partial(self.user.post, "/host/claim", **HOST)
            return until(lambda: claim(claimant=f"c{next(self.numbers)}")["call"])["id"]
        return None

    def _call(self, number):
        return {"tool": "post_letter", "args": {"to": f"reader-{number}"}}

    def _ready_call(self, number, is_claimed):
        id = self.user.post("/calls", **self._call(number))["id"]
        self.colleague.decide(self.user.request_of(id))
        until(lambda: self.user.get(f"/calls/{id}")["status"] not in ("pending", "queued"))
        if is_claimed:
            self.user.post(f"/calls/{id}/claim")
        return id

    def _decision(self, number):
        if self.successes["POST /api/v1/approvals/{id}/decisions"] and self.dice.random() < 0.3:
            task = self.colleague.submit("pay_invoice", number="INV-1003")
        else:
            task = self.colleague.post("/calls", **self._call(number))["id"]
        approval = self.user.request_of(task)
        decision = self.dice.choice(DECISIONS[approval["kind"]])
        body = {"decision": decision, "digest": approval["digest"], "comment": "A test"}
        body["args"] = {"to": "another"} if decision == "edit" else None
        body["result"] = approval["args"]["options"][0] if decision == "answer" else None
        return {"id": approval["id"]}, body

    def _spoiled(self, value):
        """The same, with one awkward part."""
        if isinstance(value, dict) and value and self.dice.random() < 0.9:
            key = self.dice.choice(list(value))
            return value | {key: self._spoiled(value[key])}
        if isinstance(value, str) and self.dice.random() < 0.8:
            at = self.dice.randint(0, len(value))
            return value[:at] + self.dice.choice(AWKWARD_TEXT) + value[at:]
        return self.dice.choice(AWKWARD_JSON)
