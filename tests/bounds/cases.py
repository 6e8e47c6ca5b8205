"""The bounds, and how to send something of a given size at each.

The limits are written out as the manual gives them, so that a changed constant fails the run.
"""

import json
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import chain, repeat
from urllib.parse import urlencode
from uuid import uuid4

import httpx

from tests.bounds.users import Refused
from tests.waiting import until

KIB, MIB = 2**10, 2**20


@dataclass
class Refusal:
    """A bound past which the input is refused."""

    name: str
    limit: int
    # It takes the users and a size.
    send: Callable
    # A regular expression that the refusal has to match.
    says: str
    # False if input at the limit would be refused for another reason, or take long.
    tries_limit: bool = True
    # How far past the limit the refused input is.
    past: int = 1
    # The rows that are stored all the same, such as the task whose workflow meets the bound.
    stores: dict = field(default_factory=dict)


@dataclass
class Cut:
    """A bound past which the input is taken, but is cut or goes another way."""

    name: str
    limit: int
    # It takes the users and a size, and returns what has come of the input.
    send: Callable
    at_limit: object
    past_limit: object


# Files


def upload(users, size):
    users.api("POST", "/files", params={"name": "scan.bin"}, content=b"u" * size)


def upload_in_chunks(users, size):
    chunks = chain(repeat(b"c" * MIB, size // MIB), [b"c" * (size % MIB)])
    users.api("POST", "/files", params={"name": "scan.bin"}, content=chunks)


def upload_with_name(users, size):
    users.api("POST", "/files", params={"name": "n" * size}, content=b"named")


def form_with_file(users, size):
    users.start_by_form("take_files", {}, files={"input.files:upload": ("scan.bin", b"f" * size)})


def form_with_files(users, count):
    files = [("input.files:upload", (f"{n}.txt", b"file %d" % n)) for n in range(count)]
    users.start_by_form("take_files", {}, files=files)


def form_of_bytes(users, size):
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    users.page("POST", "/tasks/new/?workflow=take_files", content=b"x" * size, headers=headers)


# Workflows, batches and plans


def workflow(name):
    return lambda users, size: users.start(name, {"size": size})


def batch_in_plan(users, **options):
    step = {"tool": "post", "batch": {"over": ["a letter"]} | options, "args": {"text": "$item"}}
    users.settled(users.api("POST", "/plans", json={"plan": {"steps": [step]}}))


def drop_lines(users, count):
    approval = users.user.request_of(users.waiting)
    body = {"decision": "approve", "digest": approval["digest"], "drop": [1] * count}
    users.api("POST", f"/approvals/{approval['id']}/decisions", users.reviewer, json=body)


def chain_of_tasks(users, count):
    task = users.start("chain", {"size": count})
    return task["waiting_for"] or task["state"]


def progress_text(users, size):
    task = users.start("reporting", {"size": size})
    with users.user.http.stream("GET", f"/tasks/{task['id']}/stream") as stream:
        line = next(line for line in stream.iter_lines() if '"text"' in line)
    return len(json.loads(line.removeprefix("data:"))["text"])


# Hosts and the client


def poll(users, **body):
    body = {"process": uuid4().hex, "functions": []} | body
    users.api("POST", "/host/poll", users.agent, json=body)


def client_key(users, size):
    """Return how many tasks two submissions with one key have started."""
    tasks = [users.gate.submit("take_numbers", key="k" * size) for _ in range(2)]
    return len({users.settled({"id": task.id})["id"] for task in tasks})


# Reruns


def dry_run(users, task=None, **changes):
    path = f"/tasks/{task or users.answered}/rerun"
    return users.settled(users.api("POST", path, json={"dry_run": True} | changes))


def dry_run_asleep(users, seconds):
    try:
        return dry_run(users, users.start("sleeping", {"size": seconds})["id"])["waiting_for"]
    except Refused as refusal:
        return "ended" if "dry run" in str(refusal) else str(refusal)


# Teams and the policy


def propose(users, **policy):
    users.api("POST", "/policy", json={"source": json.dumps(policy), "reason": "A new policy"})


def rule_with_reason(users, size):
    rule = {"name": "no", "match": {"tool": "post"}, "then": "deny", "reason": "x" * size}
    propose(users, rules=[rule])


def tool_with_decimals(users, count):
    declared = {"amount": "total", "currency": "USD", "cents": True, "decimals": {"USD": count}}
    propose(users, tools={"charge": declared})


def name_deputy(users, days):
    last_day = datetime.now(UTC).date() + timedelta(days=days)
    users.api("POST", "/deputies/user", json={"deputy": "reviewer", "until": str(last_day)})


# Coding agents


def hook_with_event_of(users, size):
    users.hook(users.hook_event("Bash", command="ls"), size=size)


def hook_with_wait(users, seconds):
    users.hook(users.hook_event("Bash", command="ls"), f"--wait={seconds}")


def call_of(users, event):
    """Return the task that a hook's event has made."""
    return users.agent.get("/tasks", conversation=f"claude-code:{event['session_id']}")["items"][0]


def command_line(users, size):
    event = users.hook_event("Bash", command="ls ".ljust(size, "a"))
    try:
        users.hook(event, "--wait=0")
    except Refused:
        reasons = users.user.request_of(call_of(users, event)["id"])["reasons"]
        return "reviewed" if "10,000" in str(reasons) else reasons
    return "allowed"


def command_output(users, size):
    event = users.hook_event("Bash", command="ls")
    users.hook(event)
    users.hook(event | {"hook_event_name": "PostToolUse", "tool_response": {"stdout": "x" * size}})
    return len(users.agent.get(f"/calls/{call_of(users, event)['id']}")["result"]["output"])


def replaced_text(users, size):
    path = users.folder / "notes.txt"
    path.write_text("x" * size)
    event = users.hook_event("Write", file_path=str(path), content="new")
    with suppress(Refused):  # It waits for a review.
        users.hook(event, "--wait=0")
    return len(users.settled(call_of(users, event))["metadata"].get("old_content", ""))


# What is sent to other systems


def metadata_in_notice(users, size):
    metadata = {"note": "x" * (size - len(json.dumps({"note": ""})))}
    task = users.start("take_numbers", {}, metadata=metadata)["id"]
    notices = until(lambda: [each for each in users.notices if each["data"]["task"] == task])
    return "sent" if notices[0]["data"]["metadata"] == metadata else notices[0]["data"]["metadata"]


def value_in_span(users, size):
    task = users.start("making_text", {"size": size - len('""')})["id"]
    spans = until(lambda: [s for s in users.collector.trace_of(task) if "make_text" in s.name])
    attributes = {name: value for span in spans for name, value in span.attributes.items()}
    return attributes.get("agentops.too_large") or len(attributes["gen_ai.tool.call.result"])


# Reading by API


def start_large_tasks(users, count):
    """Two of them fill a page of 1 MiB. Return their ids."""
    metadata = {"note": "x" * (MIB // 2)}
    return [users.start("take_numbers", {}, metadata=metadata)["id"] for _ in range(count)]


def page_of_tasks(users, count):
    start_large_tasks(users, count)
    return len(users.user.get("/tasks", limit=count)["items"])


def page_of_feed(users, count):
    """Return how many of the large events are in the page that begins before them."""
    unsealed = "SELECT FROM audit_event WHERE id NOT IN (SELECT event_id FROM audit_leaf)"
    until(lambda: not users.site.sql(unsealed))
    [(last_leaf,)] = users.site.sql("SELECT max(index) FROM audit_leaf")
    start_large_tasks(users, count)
    until(lambda: not users.site.sql(unsealed))
    page = users.user.get("/audit/feed", after=last_leaf)
    return sum(len(json.dumps(event)) > MIB // 2 for event in page["items"])


def open_requests(users, count):
    """Keep all but one of them open as long polls, and send the last."""
    user = users.site.add_user(f"poller-{count}", "auditor")
    path = f"/tasks/{users.waiting}"
    user.get(path)
    request = (
        f"GET /api/v1{path}?wait=300 HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Authorization: Bearer {user.token}\r\n\r\n"
    )
    with ExitStack() as opened:
        for _ in range(count - 1):
            client = opened.enter_context(socket.create_connection(("127.0.0.1", users.site.port)))
            client.sendall(request.encode())
        # Once a later request has been answered, the server has counted the polls.
        users.user.get(path)
        users.api("GET", path, user)


# Forms and typed input


def typed(name, text, workflow="take_numbers"):
    return lambda users, size: users.start_by_form(workflow, {f"input.{name}": text(size)})


def search(address, parameter):
    return lambda users, size: users.page("GET", address, params={parameter: "x" * size})


def edit_fields(users, args):
    """Return how many fields the page of an outside call has for editing these arguments."""
    call = users.api("POST", "/calls", users.agent, json={"tool": "send", "args": args})
    page, _ = users.page("GET", f"/approvals/{users.user.request_of(call['id'])['id']}/")
    return len(page.select("[name^='args.']"))


def numbered(count):
    return {f"field{number}": "x" for number in range(count)}


def unsent_form(users, size):
    """Post a form after the session has ended. Return what its page says after signing in."""
    address, user = f"{users.site.url}/tasks/new/plan/", users.reviewer
    with httpx.Client(base_url=users.site.url, timeout=90, follow_redirects=True) as browser:

        def post(path, **data):
            browser.get("/sign-in/")
            data["csrfmiddlewaretoken"] = browser.cookies["agentops_csrf"]
            return browser.post(path, data=data, headers={"Referer": address})

        plan = "x" * (size - len(urlencode({"plan": ""})))
        signing_in = post(address, plan=plan)
        page = post(signing_in.url, username=user.name, password=user.password)
    return "kept" if plan in page.text else "told" if "too long to keep" in page.text else "lost"


A_TASK = {"tasks_task": 1}
A_FAILED_CALL = {"tasks_task": 1, "tasks_step": 1}

# fmt: off
CASES = [
    # These two go first, because the clock sends notices and spans in order.
    Cut("The metadata in a webhook's notice", 16 * KIB, metadata_in_notice, "sent", None),
    Cut("A value in a span", 65_536, value_in_span, 65_536, ["gen_ai.tool.call.result"]),

    Refusal("An upload", 25 * MIB, upload, "^413.*26,214,400 bytes"),
    Refusal("An upload in chunks", 25 * MIB, upload_in_chunks, "^413.*26,214,400 bytes"),
    Refusal("A file's name", 255, upload_with_name, "^422.*255 characters"),
    Refusal("A file that a tool makes", 25 * MIB, workflow("making_a_file"), "26,214,400 bytes",
            stores=A_FAILED_CALL),
    Refusal("A file in the start form", 25 * MIB, form_with_file, "^422.*26,214,400 bytes"),
    Refusal("The files in the start form", 100, form_with_files, "^400.*100 files"),
    Refusal("The whole start form", 27 * MIB, form_of_bytes, "^413.*25 MB", tries_limit=False),
    Refusal("The evidence of a call", 20, workflow("call_with_evidence"), "20 files",
            stores=A_TASK),
    Refusal("The evidence of a line", 20, workflow("line_with_evidence"), "20 files",
            stores=A_TASK),

    Refusal("A batch's lines, from a generator of a billion", 10_000, workflow("batch_of_lines"),
            "10,000 lines", tries_limit=False, past=10**9, stores=A_TASK),
    Refusal("A batch's at_once", 100, workflow("batch_at_once"), "at_once.*100", stores=A_TASK),
    Refusal("A batch's at_once in a plan", 100,
            lambda users, n: batch_in_plan(users, at_once=n), "^422.*at_once.*100"),
    Refusal("A batch's title in a plan", 200,
            lambda users, n: batch_in_plan(users, title="x" * n), "^422.*title.*200"),
    Refusal("The lines that a decision drops", 10_000, drop_lines, "^422.*drop.*10,?000",
            tries_limit=False),
    Cut("Tasks in a row that do not wait", 100, chain_of_tasks, "completed", "pause"),
    Cut("The text of a progress report", 500, progress_text, 500, 500),

    Refusal("A host's functions", 2000,
            lambda users, n: poll(users, functions=list(numbered(n))), "^422.*functions.*2,?000"),
    Refusal("The name of a host's process", 200,
            lambda users, n: poll(users, process="x" * n), "^422.*process.*200"),
    Refusal("A host's wait", 15,
            lambda users, n: poll(users, wait=n), "^422.*wait.*15", tries_limit=False),
    Refusal("A hosted tool's result", 1_000_000, workflow("asking_the_host"), "1,000,000 bytes",
            stores=A_FAILED_CALL),
    Cut("A key that the client sends as it is", 255, client_key, 1, 1),

    Refusal("A rerun's instructions", 100_000,
            lambda users, n: dry_run(users, instructions="x" * n), "^422.*100,000 characters"),
    Refusal("A rerun's model", 200,
            lambda users, n: dry_run(users, model="openai:" + "x" * n), "^422.*200 characters"),
    Cut("The seconds that a dry run sleeps", 60, dry_run_asleep, "timer", "ended"),

    Refusal("A team's name", 60,
            lambda users, n: propose(users, teams={"x" * n: {"groups": ["a"]}}),
            "^422.*60 letters"),
    Refusal("A deputy's last day", 366, name_deputy, "^422.*366 days"),
    Refusal("A rule's reason", 500, rule_with_reason, "^422.*reason.*500"),
    Refusal("A currency's decimals", 18, tool_with_decimals, "^422.*USD.*18"),

    Refusal("A hook's event", 64 * MIB, hook_with_event_of, "deny.*67,108,864 bytes"),
    Refusal("A hook's wait", 3600, hook_with_wait, "--wait.*3600"),
    Cut("A command line that a rule can allow", 10_000, command_line, "allowed", "reviewed"),
    Cut("A command's output", 2000, command_output, 2000, 2000),
    Cut("The text that a Write replaces", 100_000, replaced_text, 100_000, 0),

    Refusal("The events in a page of the feed", 1000,
            lambda users, n: users.api("GET", f"/audit/feed?limit={n}"), "^422.*limit.*1,?000"),
    Cut("Large events in a page of the feed", 2, page_of_feed, 2, 2),
    Cut("Large tasks in a page of a list", 2, page_of_tasks, 2, 2),
    Refusal("A user's open requests", 1000, open_requests, "^429.*1,000 requests"),

    Cut("The characters that a page can edit", 100_000,
        lambda users, n: edit_fields(users, {"text": "x" * (n - len('{"text": ""}'))}), 1, 0),
    Cut("The fields that a page can edit", 400,
        lambda users, n: edit_fields(users, numbered(n)), 400, 0),
    Cut("The parts of a record that get fields", 60,
        lambda users, n: edit_fields(users, {"record": numbered(n)}), 60, 1),
    Cut("An unsent form", 200_000, unsent_form, "kept", "told"),
    Refusal("A search of the tasks", 200, search("/tasks/", "q"), "^400.*200 characters"),
    Refusal("A search of the inbox", 200, search("/approvals/", "q"), "^400.*200 characters"),
    Refusal("A typed amount", 30, typed("amount", lambda n: "9" * n), "^422.*30 digits"),
    Refusal("A typed integer", 4300, typed("count", lambda n: "9" * n), "^422.*4,300 digits"),
    # Only the size of a request bounds these. A pattern that backtracks would take hours on them.
    Refusal("Spaces in a typed amount", MIB, typed("amount", lambda n: "1元" + " " * n + "?"),
            "^422.*Write a number", tries_limit=False),
    Refusal("Spaces in a typed date", MIB,
            typed("day", lambda n: "14点" + " " * n + "?", "take_day"),
            "^422.*Give a date", tries_limit=False),

    # These two go last, because the clock is busy with their events for a while.
    Refusal("A batch's bytes", 32 * MIB, workflow("batch_of_bytes"), "33,554,432 bytes",
            stores=A_TASK),
    Refusal("A batch's lines", 10_000, workflow("batch_of_lines"), "10,000 lines", stores=A_TASK),
]
# fmt: on
