"""Tools that fail as they are told to, a workflow that is data, and the world's own log."""

from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass

from agentops import NotDone, Permanent, Run, Transient, current_step, tool, workflow

# `read` has no effect, and `lasting` no compensation. `verified` can say whether it happened.
EFFECTS = {
    "once": "once",
    "idempotent": "idempotent",
    "verified": "once",
    "lasting": "once",
    "read": "read",
}
WITHOUT_EFFECT = {"busy": Transient, "declined": Permanent, "dropped": ConnectionResetError}
# What befalls the task while the tool runs.
MEANWHILE = ["trip", "pause", "cancel", "takeover"]
POLICY = """
rules:
  - {name: all, match: {tool: "*"}, then: allow}
  - {name: marked, match: {tool: "*", when: args.reviewed}, then: review}
"""


@dataclass(frozen=True)
class Call:
    tool: str
    reviewed: bool
    block: str | None
    # One for each try, and then it works.
    faults: list[str]
    undo_faults: list[str]


@dataclass(frozen=True)
class Request:
    # The task's name and the call's place in it, such as "a.2". Its undoing is "-a.2".
    label: str
    key: str
    has_effect: bool
    is_answered: bool
    # Why it should not have been sent, if there is a reason.
    objection: str | None


class World:
    def __init__(self):
        self.clear(None)
        tools = {name: self._declare(name, effect) for name, effect in EFFECTS.items()}

        @workflow
        def program(run: Run, name: str) -> dict[str, str]:
            blocks = {"optional": lambda: run.optional("it"), "escalating": run.escalating}
            receipts = {}
            for number, step in enumerate(self.programs[name]):
                if step == "commit":
                    run.commit()
                elif step == "sleep":
                    run.sleep(30)
                else:
                    label = f"{name}.{number}"
                    with blocks.get(step.block, nullcontext)():
                        receipts[label] = tools[step.tool](label, step.reviewed)
            return receipts

        self.program = program

    def clear(self, people):
        self.people, self.log = people, []
        self.programs, self.calls, self.faults = {}, {}, defaultdict(list)

    def add(self, name, steps):
        self.programs[name] = steps
        for number, step in enumerate(steps):
            if isinstance(step, Call):
                self.calls[label := f"{name}.{number}"] = step
                self.faults[label] += step.faults
                self.faults[f"-{label}"] += step.undo_faults

    def effects(self, label):
        """An idempotent service acts once for each key, and any other whenever it is asked."""
        keys = [each.key for each in self.log if each.label == label and each.has_effect]
        effect = EFFECTS[self.calls[label.lstrip("-")].tool]
        return {"read": 0, "idempotent": len(set(keys)), "once": len(keys)}[effect]

    def _declare(self, name, effect):
        @tool(name=name, effect=effect, summary="{label}")
        def act(label: str, reviewed: bool) -> str:
            return self._serve(label)

        def undo(receipt: str, label: str) -> None:
            self._serve(f"-{label}")

        def find(label: str) -> str:
            if not self.effects(label):
                raise NotDone
            return f"receipt {label}"

        if name not in ("read", "lasting"):
            act.compensate(undo)
        if name == "verified":
            act.verify(find)
        return act

    def _serve(self, label):
        fault = self.faults[label].pop(0) if self.faults[label] else None
        has_effect = fault not in WITHOUT_EFFECT
        is_answered = has_effect and fault not in ("lost", "takeover")
        key, objection = current_step().idempotency_key, self.people.objection_to(label)
        self.log.append(Request(label, key, has_effect, is_answered, objection))
        if not has_effect:
            raise WITHOUT_EFFECT[fault]("as it was told to")
        if fault == "lost":
            raise ConnectionResetError("the answer was lost")
        if fault:
            self.people.interfere(fault, task_of(label))
        return f"receipt {label}"


def task_of(label):
    return label.lstrip("-").partition(".")[0]
