"""Those who decide and interfere. They remember what they did, and answer truly."""

from contextlib import suppress

import pytest
from django.core.exceptions import PermissionDenied

from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER, Caller
from agentops.engine.decisions import decide
from agentops.engine.due_tasks import send_due
from agentops.exceptions import Conflict
from agentops.guards import kill_switch
from agentops.tasks import actions
from audit.actors import SERVER, Actor
from tests.driving import PAST_THE_LEASE, advance, in_thread, run
from tests.properties.world import task_of

CHOICES = {
    "call": ["approve", "approve", "reject", "send_back"],
    "escalation": ["retry", "retry", "roll_back", "fail"],
}


class People:
    def __init__(self, world):
        self.maker, self.checker, self.approver = (
            Caller(Actor(name, "api"), users.add(THE_SERVER, name, ["reviewer", "operator"]))
            for name in ("maker", "checker", "approver")
        )
        self.world, self.tasks, self.errors = world, {}, []
        self.is_halted, self.paused, self.cancelled, self.approved = False, set(), {}, set()

    def objection_to(self, label):
        name, is_undo = task_of(label), label.startswith("-")
        objections = {
            "the switch is tripped": self.is_halted,
            "the task is paused": name in self.paused,
            "the task is cancelled": name in self.cancelled and not is_undo,
            "it was cancelled with no rollback": self.cancelled.get(name) is False,
            "nobody approved it": not is_undo
            and self.world.calls[label].reviewed
            and label not in self.approved,
            "there is nothing to undo": is_undo and not self.world.effects(label[1:]),
        }
        return next((objection for objection, holds in objections.items() if holds), None)

    def answer(self, approval, choice=0):
        label = "-" * approval.subject["is_undo"] + approval.subject["args"]["label"]
        details = {"digest": approval.digest, "comment": "Because"}
        if approval.kind != "outcome":
            decision = CHOICES[approval.kind][choice]
        elif self.world.effects(label):
            decision, details["results"] = "happened", [f"receipt {label}"]
        else:
            decision = "did_not_happen"
        with pytest.raises(PermissionDenied):
            decide(self.maker, approval, decision, **details)
        # Whoever has typed the result of an unknown outcome is a maker of the later calls.
        checker = self.approver if approval.kind == "call" else self.checker
        decide(checker, approval, decision, **details)
        # An approval is for one step, which any other decision ends or sends to review again.
        (self.approved.add if decision == "approve" else self.approved.discard)(label)

    def trip(self, name=None):
        kill_switch.trip(self.checker, "Stop")
        self.is_halted = True

    def release(self):
        kill_switch.release(SERVER, "Go on")
        self.is_halted = False
        # It is the clock that wakes what the switch has held.
        send_due()

    def pause(self, name):
        with suppress(Conflict):
            actions.pause(self.checker, self.tasks[name].pk)
            self.paused.add(name)

    def resume(self, name):
        with suppress(Conflict):
            actions.resume(self.checker, self.tasks[name].pk)
        self.paused.discard(name)

    def cancel(self, name, undo=True):
        with suppress(Conflict):
            actions.cancel(self.checker, self.tasks[name].pk, undo=undo)
            self.cancelled[name] = undo
            self.paused.discard(name)

    def takeover(self, name):
        advance(PAST_THE_LEASE)
        run(self.tasks[name])

    def interfere(self, how, name):
        """From inside a tool, where the engine would take an error for the tool's own."""
        if error := in_thread(getattr(self, how), name).exception(60):
            self.errors.append(error)
