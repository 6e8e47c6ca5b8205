"""What the recorded model and customer said, as a provider's answers."""

import json
import random
import re
import threading
from collections import Counter
from itertools import pairwise
from pathlib import Path

from tests.provider import Refuse, Say

ANSWER = "The conversation is over."
SEED, TROUBLE_RATE = 6, 0.05


class Run:
    def __init__(self, record):
        self.name = (record["task"], record["trial"])
        messages = [each for each in record["messages"] if each["role"] != "system"]
        self.opening, self.replies, self.customer = messages[0]["content"], [], []
        # For each reply, what came next in the recording.
        self.sequels = []
        for said, sequel in pairwise(messages):
            if said["role"] != "assistant":
                continue
            self.sequels.append(sequel["content"])
            if calls := said.get("tool_calls"):
                calls = [
                    (c["id"], c["function"]["name"], c["function"]["arguments"]) for c in calls
                ]
                self.replies.append(Say(said["content"] or "", calls))
            else:
                self.replies.append(
                    Say(calls=[("ask", "ask_person", {"question": said["content"]})])
                )
                self.customer.append((said["content"].strip(), sequel["content"]))
        self.replies.append(Say(ANSWER))


class Script:
    def __init__(self, path):
        self.runs = [Run(json.loads(line)) for line in Path(path).read_bytes().splitlines()]
        self.tries, self.refusals, self.answered = Counter(), Counter(), Counter()
        # The runs and turns at which the model was told something other than the recording has.
        self.surprises = {}
        self.stall_after, self.stalled, self.killed = 400, threading.Event(), threading.Event()
        self._lock = threading.Lock()

    def answer(self, heard):
        number = int(re.match(r"\[run (\d+)]", heard.messages[0][1])[1])
        run, place = self.runs[number], (number, heard.turn)
        with self._lock:
            self.tries[place] += 1
            is_stalled = self.tries.total() == self.stall_after
            # By its place, so that the order of requests changes nothing.
            draw = random.Random(f"{SEED} {place} {self.tries[place]}").random()
            status = 429 if draw < TROUBLE_RATE else 500 if draw < 2 * TROUBLE_RATE else 200
            self.refusals[status] += status != 200 and not is_stalled
            self.answered[place] += status == 200 and not is_stalled
        if is_stalled:
            self.stalled.set()
            self.killed.wait(120)
        if status != 200 or is_stalled:
            return Refuse(status if status != 200 else 500, {"Retry-After": "1"})
        if heard.turn and heard.news != [run.sequels[heard.turn - 1]]:
            self.surprises[run.name, heard.turn] = heard.news
        return run.replies[heard.turn]
