"""The client, the reviewer and the operators, who all keep trying through an outage."""

import time
from contextlib import suppress
from dataclasses import asdict
from functools import partial

import httpx

from tests.chaos import bank
from tests.chaos.checking import Records
from tests.chaos.orders import WRONG_PAYEE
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


def unless_overtaken(request):
    """Allow a conflict: a try whose answer was lost has done it, or things have moved on."""
    try:
        patiently(request)
    except httpx.HTTPStatusError as error:
        if error.response.status_code != 409:
            error.add_note(error.response.text)
            raise


class People:
    def __init__(self, site, orders, bank_address):
        self.orders, self.bank, self.records = orders, bank_address, Records()
        self.client = site.add_user("client", "agent")
        self.staff = site.add_user("staff", "reviewer", "operator")
        # Whoever has typed the result of an unknown outcome is a maker of the later calls.
        self.reviewer = site.add_user("reviewer", "reviewer")
        # Whoever asks for a rerun is a maker of the new task, and a release takes two operators.
        self.operator = site.add_user("operator", "operator")
        self.submitted, self.to_rerun = set(), set()
        # The tasks of all earlier orders have been submitted.
        self.next_number = 0

    def submit(self, tasks):
        for orders in tasks:
            inputs = [asdict(order) for order in orders]
            for input in inputs:
                del input["is_approved"]
            body = {"workflow": "fulfil", "input": inputs[0]}
            if orders[0].path == "line":
                body = {"workflow": "pay_together", "input": {"orders": inputs}}
            self.submitted.add(patiently(partial(self._post_task, body, str(orders[0].number))))
            self.next_number = max(self.next_number, orders[0].number + 1)

    def pending(self):
        return patiently(lambda: self.staff.every("/approvals", status="pending"))

    def attend(self):
        """Decide every open request, and run again the tasks that need it."""
        for request in self.pending():
            unless_overtaken(partial(self._decide, request))
        for task in list(self.to_rerun):
            unless_overtaken(partial(self._rerun_once_failed, task))
        reruns = patiently(lambda: self.operator.post("/tasks/rerun", waiting_for="code"))
        self.records.reruns["code"] += len(reruns["started"])

    def outcomes(self):
        """Return the state and the error that the client is told of each order, by its number."""
        states, errors = {}, {}
        # The oldest come first here, so that a rerun takes the place of its earlier task.
        for task in reversed(patiently(lambda: self.client.every("/tasks"))):
            inputs = task["input"].get("orders", [task["input"]])
            told = task["result"] or [task["state"]] * len(inputs)
            for input, state in zip(inputs, told, strict=True):
                states[input["number"]], errors[input["number"]] = state, task["error"]
        return states, errors

    def _post_task(self, body, key):
        answer = self.client.http.post("/tasks", json=body, headers={"Idempotency-Key": key})
        return answer.raise_for_status().json()["id"]

    def _decide(self, request):
        if request["kind"] == "call":
            self._review_call(request)
        elif request["kind"] == "batch":
            self._review_batch(request)
        elif request["kind"] == "change":
            self.operator.decide(request)
        elif request["kind"] == "outcome":
            if bank.ask(self.bank, "look_up", tool=request["tool"], order=request["args"]["order"]):
                self.staff.decide(request, "happened", result="done")
            else:
                self.staff.decide(request, "did_not_happen")
        elif request["tool"] == "run.escalate" and request["task"] in self.submitted:
            self.to_rerun.add(request["task"])
            self.staff.decide(request, "fail")
        else:
            self.staff.decide(request, "retry")

    def _review_call(self, request):
        order = self.orders[request["args"]["order"]]
        # The correction has been deployed by now. Some of the old code's requests are left to be
        # withdrawn, and the others are approved, which must not get them paid.
        if request["args"]["to"] == WRONG_PAYEE and order.amount % 2:
            return
        if order.is_approved:
            self._note_approval(request["args"])
            self.reviewer.decide(request)
        else:
            self.reviewer.decide(request, "reject", comment="It is not ours to pay.")

    def _review_batch(self, request):
        lines = self.reviewer.every(f"/approvals/{request['id']}/lines", status="pending")
        lines = {line["args"]["order"]: line for line in lines}
        dropped = self.records.dropped
        dropped.update(number for number in lines if not self.orders[number].is_approved)
        kept = [number for number in lines if number not in dropped]
        for number in kept:
            self._note_approval(lines[number]["args"])
        try:
            drop = [line["line"] for number, line in lines.items() if number in dropped]
            self.reviewer.decide(request, drop=drop)
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 422 or not kept:
                raise
            # Together they would pass a payee's limit, so the largest has to go as well.
            dropped.add(max(kept, key=lambda number: self.orders[number].amount))
            self._review_batch(request)

    def _note_approval(self, args):
        payment = (args["order"], args["to"], int(args["amount"]["amount"]))
        self.records.approved_at.setdefault(payment, time.time())

    def _rerun_once_failed(self, task):
        if self.operator.get(f"/tasks/{task}")["state"] == "failed":
            # If it is refused, the order's effects stay, and the checker reports that.
            unless_overtaken(partial(self._rerun, task))
            self.to_rerun.remove(task)

    def _rerun(self, task):
        self.operator.post(f"/tasks/{task}/rerun")
        self.records.reruns["failure"] += 1
