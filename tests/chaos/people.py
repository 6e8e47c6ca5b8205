"""The client, the reviewer and the operator, who all keep trying through an outage."""

import json
import time
from contextlib import suppress
from dataclasses import asdict

import httpx

from tests.waiting import until


def patiently(request):
    def answer():
        with suppress(httpx.TransportError):
            try:
                return [request()]
            except httpx.HTTPStatusError as error:
                if error.response.status_code < 500:
                    raise
        time.sleep(0.2)
        return None

    return until(answer, 120)[0]


def entries(ledger):
    return [json.loads(line) for line in ledger.read_text().split("\n")[:-1]]


class People:
    def __init__(self, site, ledger):
        self.client, self.ledger = site.add_user("client", "agent"), ledger
        self.staff = site.add_user("staff", "reviewer", "operator")
        # Whoever has typed the result of an unknown outcome is a maker of the later calls.
        self.reviewer = site.add_user("reviewer", "reviewer")
        self.orders, self.approved_at = {}, {}

    def submit(self, order):
        input = {name: value for name, value in asdict(order).items() if name != "is_approved"}
        options = {
            "json": {"workflow": "fulfil", "input": input},
            "headers": {"Idempotency-Key": str(order.number)},
        }
        answer = patiently(lambda: self.client.http.post("/tasks", **options).raise_for_status())
        self.orders[answer.json()["id"]] = order

    def attend(self):
        for request in patiently(lambda: self.staff.every("/approvals", status="pending")):
            try:
                patiently(lambda request=request: self._decide(request))
            except httpx.HTTPStatusError as error:
                # It had been decided by the try whose answer was lost.
                if error.response.status_code != 409:
                    raise

    def _decide(self, request):
        order = self.orders[request["task"]]
        if request["kind"] == "escalation":
            self.staff.decide(request, "retry")
        elif request["kind"] == "outcome":
            made = {(entry["op"], entry["order"]) for entry in entries(self.ledger)}
            if (request["tool"], order.number) in made:
                self.staff.decide(request, "happened", result="done")
            else:
                self.staff.decide(request, "did_not_happen")
        elif order.is_approved:
            self.approved_at.setdefault(order.number, time.time())
            self.reviewer.decide(request)
        else:
            self.reviewer.decide(request, "reject", comment="It is not ours to pay.")
