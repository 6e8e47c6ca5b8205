import argparse
import json
import tempfile
import time
from pathlib import Path
from random import Random

from agentops.stack.supervisor import find_running
from tests.airline.recordings import WRITES, load
from tests.airline_agent.script import SEED, Script, name_of
from tests.installation import Installation
from tests.provider import Provider
from tests.waiting import until

LOOPING = (8, 1)


class Support:
    def __init__(self, site, script, conversations):
        self.site, self.script, self.conversations = site, script, conversations
        self.customer = site.add_user("customer", "agent")
        self.staff = site.add_user("staff", "reviewer", "operator")
        # By its id, the number of each task's run.
        self.tasks, self.approved, self.figures = {}, set(), {}

    def made(self, number):
        log = self.site.home.path / f"run-{number}.jsonl"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def submit(self):
        for number, run in enumerate(self.script.runs):
            for prompt in run.prompts:
                body = {"input": {"prompt": prompt}, "metadata": {"run": number}}
                task = self.customer.post(
                    "/tasks", workflow="support", conversation=f"run {number}", **body
                )
                self.tasks[task["id"]] = number

    def attend(self):
        """Returns whether every task is over."""
        if self.script.stalled.is_set() and not self.script.killed.is_set():
            (worker,) = find_running(self.site.home, "worker-*")
            worker.kill()
            self.script.killed.set()
        for approval in self.staff.get("/approvals", status="pending", limit=20)["items"]:
            self.decide(approval, self.tasks[approval["task"]])
        return self.site.sql("SELECT count(*) FROM tasks_task WHERE finished_at IS NULL") == [(0,)]

    def decide(self, approval, number):
        place = [approval["task"], approval["step"]]
        made = [call for call in self.made(number) if call["place"] == place]
        if approval["kind"] == "call":
            assert not made, "a write ran before its approval"
            self.approved.add(tuple(place))
            self.staff.decide(approval)
        elif made:
            result = self.conversations[number][len(self.effects(number)) - 1]["result"]
            self.staff.decide(approval, "happened", result=result)
        else:
            self.staff.decide(approval, "did_not_happen")

    def effects(self, number):
        """A read may be made twice under one key, if its worker was killed."""
        return list({call["key"]: call for call in self.made(number)}.values())

    def check(self):
        writes = []
        for number, run in enumerate(self.script.runs):
            turns = self.customer.every("/tasks", conversation=f"run {number}")[::-1]
            assert [turn["result"] for turn in turns] == run.answers, turns
            wanted = [(call["tool"], call["args"]) for call in self.conversations[number]]
            if run.name == LOOPING:
                _, _, third = [n for n, call in enumerate(wanted) if call[0] == "book_reservation"]
                refused = wanted.pop(third)
                assert wanted.count(refused) == 2
                (not_done,) = (each for turn in turns for each in turn["report"]["not_done"])
                assert "LoopDetected" in not_done["why"]
            assert [(call["tool"], call["args"]) for call in self.effects(number)] == wanted
            writes += [tuple(c["place"]) for c in self.made(number) if c["tool"] in WRITES]
        assert sorted(writes) == sorted(self.approved)
        ((name, _), told), *others = self.script.surprises.items()
        assert (name, others) == (LOOPING, []), self.script.surprises
        assert "Do something else" in told[1]
        takeovers = self.staff.every("/audit", action="task.taken_over")
        again = self.script.answered.total() - len(self.script.answered)
        assert again <= len(takeovers), "a model was asked again, after its reply was stored"
        assert takeovers
        self.figures |= {
            "conversations": len(self.script.runs),
            "turns completed": len(self.tasks),
            "calls made": sum(len(self.effects(number)) for number in range(len(self.script.runs))),
            "writes, each approved and made once": len(writes),
            "requests to the model, all valid": self.script.tries.total(),
            "answered 429": self.script.refusals[429],
            "answered 500": self.script.refusals[500],
            "tasks taken over from the killed worker": len(takeovers),
            "replies that died with it, and were asked for again": again,
        }


def sample(path, count):
    """A seeded sample of the file's lines, which always has the conversation that loops."""
    lines = path.read_bytes().splitlines()
    Random(SEED).shuffle(lines)
    lines.sort(key=lambda line: name_of(json.loads(line)) != LOOPING)
    return b"\n".join(lines[:count])


def run_conversations(path):
    script = Script(path)
    settings = {
        "AGENTOPS_APPS": "tests.airline_agent.app",
        "AGENTOPS_LEASE_SECONDS": "5",
        "AIRLINE_RECORDINGS": str(Path(path).resolve()),
    }
    with (
        tempfile.TemporaryDirectory() as directory,
        Provider(script.answer) as provider,
        Installation(directory, **settings | provider.environment) as site,
    ):
        support = Support(site.up("--workers", "1"), script, load(path))
        started = time.monotonic()
        support.submit()
        until(support.attend, 900)
        support.figures["time"] = f"{time.monotonic() - started:.0f} s"
        assert provider.flaws == []
        support.check()
    for name, figure in support.figures.items():
        print(f"{name}: {figure}")


def main():
    parser = argparse.ArgumentParser("python -m tests.airline_agent")
    parser.add_argument("file", type=Path)
    parser.add_argument("--sample", type=int, metavar="N", help="run only N conversations")
    options = parser.parse_args()
    if options.sample is None:
        run_conversations(options.file)
        return
    if options.sample < 1:
        parser.error("--sample must be at least 1")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "sample.jsonl"
        path.write_bytes(sample(options.file, options.sample))
        run_conversations(path)


if __name__ == "__main__":
    main()
