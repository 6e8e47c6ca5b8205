"""What the recorded model and customer said, as a provider's answers."""

import json
import random
import re
import threading
from collections import Counter
from itertools import zip_longest
from pathlib import Path

from tests.provider import Refuse, Say

# For where a recording ends without a last word from its model.
ANSWER = "The conversation is over."
SEED, TROUBLE_RATE = 6, 0.05


def gist(message):
    """What a message says, in the form of Chat Completions. The ids of calls may be replaced."""
    calls = [each["function"] for each in message.get("tool_calls") or ()]
    text = (message.get("content") or "").strip()
    return message["role"], text, [(c["name"], json.loads(c["arguments"])) for c in calls]


def name_of(record):
    return record["task"], record["trial"]


class Run:
    def __init__(self, number, record):
        self.name = name_of(record)
        messages = [each for each in record["messages"] if each["role"] != "system"]
        messages[0]["content"] = f"[run {number}] {messages[0]['content']}"
        if messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ANSWER})
        self.prompts = [each["content"] for each in messages if each["role"] == "user"]
        # For each reply: the reply, and all that came before it in the recording.
        self.replies, self.histories, self.answers = [], [], []
        for index, said in enumerate(messages):
            if said["role"] == "assistant":
                made = said.get("tool_calls") or []
                calls = [(c["id"], c["function"]["name"], c["function"]["arguments"]) for c in made]
                self.replies.append(Say(said["content"] or "", calls))
                self.histories.append([gist(each) for each in messages[:index]])
                self.answers += [] if calls else [said["content"].strip()]


class Script:
    def __init__(self, path):
        lines = Path(path).read_bytes().splitlines()
        self.runs = [Run(number, json.loads(line)) for number, line in enumerate(lines)]
        self.tries, self.refusals, self.answered = Counter(), Counter(), Counter()
        # By run and place: the messages that the model was sent, and that the recording lacks.
        self.surprises = {}
        # A conversation has about 14 requests, so most of the work comes after the kill.
        self.stall_after = 4 * len(self.runs)
        self.stalled, self.killed = threading.Event(), threading.Event()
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
        sent = [gist(each) for each in heard.body["messages"] if each["role"] != "system"]
        for index, pair in enumerate(zip_longest(sent, run.histories[heard.turn])):
            if pair[0] != pair[1]:
                self.surprises[run.name, index] = pair[0]
        return run.replies[heard.turn]
