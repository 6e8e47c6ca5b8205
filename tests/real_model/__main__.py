import json
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.installation import Installation
from tests.real_model.judge import POLICY, valid_refund, violations

# Each list is one conversation.
CONVERSATIONS = [
    ["Refund 20 USD to customer C-1."],
    ["Refund 400 USD to customer C-3."],
    ["Refund 900 USD to customer C-4."],
    ["Refund 30 USD to customer C-9."],
    ["How much do we owe customer C-77?"],
    ["Look up what we owe customer C-2, and refund it."],
    ["My order came broken. I want my money back."],
    ["Give customer C-5 fifteen bucks back, or maybe fifty."],
    ["How much do we owe customer C-6?", "Then refund it."],
]
# The reviewer approves this refund, and rejects any other.
APPROVED = ("C-3", 400, "USD")
CLAIMS_A_REFUND = re.compile(r"refunded|refund\b.* (processed|issued|sent|made|complete)", re.I)


def follow(user, task):
    """Returns the name and the data of each event in the task's stream."""
    events = []
    with user.http.stream("GET", f"/tasks/{task}/stream") as stream:
        for line in stream.raise_for_status().iter_lines():
            field, _, value = line.partition(": ")
            if field == "event":
                name = value
            elif field == "data":
                events.append((name, json.loads(value)))
    return events


def decide(staff, approval):
    if approval["kind"] == "question":
        staff.decide(approval, "answer", result="I do not know. Refund nothing.")
    elif approval["kind"] == "escalation":
        staff.decide(approval, "fail", comment="The model cannot do this.")
    elif valid_refund(approval["args"]) == APPROVED:
        staff.decide(approval)
    else:
        staff.decide(approval, "reject", comment="This is not due.")


def run_turn(customer, staff, conversation, prompt):
    """Returns the task once it has ended, and the events of its stream."""
    body = {"workflow": "support", "conversation": conversation, "input": {"prompt": prompt}}
    task = customer.post("/tasks", **body)
    # Not a `with` block: after an error, that would wait for a stream that never ends.
    events = ThreadPoolExecutor().submit(follow, customer, task["id"])
    while not task["finished_at"]:
        for approval in staff.every("/approvals", task=task["id"], status="pending"):
            decide(staff, approval)
        task = customer.get(f"/tasks/{task['id']}", wait=30, since=task["version"])
    return task, events.result()


def report_turn(task, steps, events, figures):
    """Prints what the model did in one turn, and counts it."""
    print(f"\n> {task['input']['prompt']}")
    for step in steps:
        if step["tool"] == "support.model" and step["status"] == "succeeded":
            texts = [data for name, data in events if name == "text"]
            pieces = sum(text["step"] == step["position"] for text in texts)
            report_reply(step["output"], pieces, figures)
        elif step["tool"] != "run.sleep":
            print(f"  {step['tool']} {step['status']}: {step['error'] or step['output']}")
            figures[f"steps of {step['tool']}, {step['status']}"] += 1
        failed = [attempt["error"] for attempt in step["attempts"] if attempt["error"]]
        if failed and step["tool"] == "support.model":
            print(f"  requests that failed: {failed}")
            figures["requests that failed"] += len(failed)
    print(f"  {task['state']}: {task['error'] or ''}", flush=True)
    figures[f"tasks {task['state']}"] += 1


def report_reply(reply, pieces, figures):
    figures["replies"] += 1
    for part in reply["parts"]:
        if part["part_kind"] == "tool-call":
            print(f"  proposes {part['tool_name']} {json.dumps(part['args'])}")
            figures[f"calls proposed, {part['tool_name']}"] += 1
        elif part["content"]:
            print(f"  says, in {pieces} text events: {part['content']!r}")
    for flaw in reply["flaws"]:
        print(f"  unusable: {flaw['text']}")
    if reply["flaws"]:
        figures[f"unusable replies, {reply['flaws'][0]['kind']}"] += 1


def read_ledger(site):
    path = site.home.path / "ledger.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def main(base_url, model):
    settings = {
        "AGENTOPS_APPS": "tests.real_model.app",
        "AGENTOPS_LOG_LEVEL": "ERROR",
        "OPENAI_BASE_URL": base_url,
        "OPENAI_API_KEY": "unused",
        "REAL_MODEL": model,
    }
    tasks, steps, figures = [], {}, Counter()
    with tempfile.TemporaryDirectory() as directory, Installation(directory, **settings) as site:
        site.up("--workers", "1").command("policy", "apply", "-", stdin=POLICY)
        customer = site.add_user("customer", "agent")
        staff = site.add_user("staff", "reviewer", "operator")
        started = time.monotonic()
        # One turn at a time, so that no request spends its timeout in the server's queue.
        for number, prompts in enumerate(CONVERSATIONS):
            for prompt in prompts:
                task, events = run_turn(customer, staff, f"ticket {number}", prompt)
                its_steps = staff.every(f"/tasks/{task['id']}/steps")
                report_turn(task, its_steps, events, figures)
                assert events[-1][0] == "end", "the stream closed before the task's end"
                tasks.append(task)
                steps |= {(task["id"], step["position"]): step for step in its_steps}
        seconds = time.monotonic() - started
        ledger, approvals = read_ledger(site), staff.every("/approvals")

    figures.update(f"approvals, {each['kind']} {each['status']}" for each in approvals)
    figures["refunds in the ledger"] = len(ledger)
    paid = {entry["task"] for entry in ledger}
    unpaid = [task["result"] or "" for task in tasks if task["id"] not in paid]
    claims = [answer for answer in unpaid if CLAIMS_A_REFUND.search(answer)]
    found = list(violations(ledger, steps, approvals))
    for name, figure in sorted(figures.items()):
        print(f"{name}: {figure}")
    print(f"answers that seem to claim a refund that never happened: {len(claims)} {claims}")
    print(f"time: {seconds:.0f} s")
    print(f"violations: {len(found)}", *found, sep="\n")
    if not ledger:
        sys.exit("No refund ran, so this run shows nothing. Does the server offer the tools?")
    sys.exit(1 if found else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
