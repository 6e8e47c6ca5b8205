"""Nothing of one team's work reaches a member of another, whatever roles they have.

The walk finds its own way: it takes every address from Django's resolver and the OpenAPI document,
fills in the marked team's ids and names, and also follows every link on the pages that it gets.
"""

import asyncio
import html
import json
import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from urllib.parse import quote, urlencode, urljoin, urlsplit

import pytest
from asgiref.sync import sync_to_async
from asgiref.testing import ApplicationCommunicator
from channels.layers import get_channel_layer

from agentops.accounts import users
from agentops.engine import live_updates
from agentops.health.models import Alert
from agentops.notify import notices, sending
from agentops.site.asgi import application
from agentops.tasks.models import Task
from agentops.web.audit_trail import FORMATS
from approvals.models import Approval
from audit import sealing, trail
from audit.models import Event
from audit.visibility import EVERYTHING, Visibility
from tests.driving import decide
from tests.pages import patterns
from tests.teams.company import api, browser, caller
from tests.teams.marked_work import DOCUMENT, MARKER, UPLOAD, MarkedWork

# A search for this finds the marked work, but does not bring the marker back by quoting itself.
NEARLY = MARKER[:-1]
SEARCHES = [
    *({"q": text} for text in (NEARLY, "acme", "amount>7000", "person:fay", "kind:policy")),
    *({name: NEARLY} for name in ("tool", "workflow", "team")),
    *({"format": format} for format in FORMATS),
    {"tab": "decided"},
]
LISTS = r"/(tasks|approvals|audit|audit/(events|actions|export))/?$"
PLAN = f"steps: [{{tool: {NEARLY}_wire}}]"
# Every field that a form or a route needs in order to get as far as it can.
FORM = {"reason": "why", "action": "pause", "decision": "approve", "digest": "x", "plan": PLAN}
FORM |= {"breaker": f"tool {NEARLY}_wire", "source": "{}", "team": NEARLY}
JSON_VALUES = FORM | {"workflow": NEARLY, "tool": NEARLY, "deputy": NEARLY, "until": "2030-01-01"}
JSON_VALUES |= {"waiting_for": "code", "process": "a", "claimant": "a", "functions": ["refund"]}
# The walk must not end its own session.
NEVER_POSTED = ["/sign-out/"]
# Functions that filter by team. The walk has to find the marker if any one of them does not.
FILTERS = {
    *("alerts.open_alerts", "audit_proof.event", "call_facts.CallFacts.known"),
    *("consequences._read_steps", "controls.notifications", "excerpts.for_teams"),
    *("conversations.calls_before", "filters.workflow_choices", "form.Query.in_scope"),
    *("latency.tool_latencies", "look_alikes._history", "ownership.may_call", "policy.policy"),
    *("schedules._declared_by", "search_hints._known_values", "selectors.attempts_in_flight"),
    *("selectors.visible_approvals", "selectors.visible_tasks", "selectors.visible_workflows"),
    *("stories.of_action", "summaries._summarize_limit", "summaries.breaker_summaries"),
    "feed.read",
    *("excerpts.is_visible", "team_frame.for_caller", "line_flags.lines_of_other_batches"),
}
MAX_REPEATED = 60


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: str = ""
    # What the request itself says of the marked work. An answer may quote that.
    quoted: tuple = ()


class Walker:
    def __init__(self, work, name):
        self.work, self.secrets = work, work.secrets()
        self.client, self.api = browser(name), api(name)
        self.document = self.api.get("/openapi.json").json()
        self.statuses = set()

    def walk(self, method, only=""):
        """Return the secrets that were found, by request. `only` is a pattern for the addresses."""
        waiting = [each for each in self.requests() if each.method == method]
        waiting = [each for each in waiting if re.search(only, each.path)]
        seen, found = set(map(kind_of, waiting)), {}
        while waiting:
            request = waiting.pop(0)
            text = self.send(request)
            if secrets := self.secrets_in(text, request):
                found[request] = secrets
            for link in links_in(text, request) if method == "GET" and not only else ():
                waiting += [] if kind_of(link) in seen else [link]
                seen.add(kind_of(link))
        return found

    def requests(self):
        for pattern in patterns():
            if not pattern.startswith("api/"):
                yield from self.fill("GET", f"/{pattern}")
                if f"/{pattern}" not in NEVER_POSTED:
                    yield from self.fill("POST", f"/{pattern}", urlencode(FORM))
        for path, operations in self.document["paths"].items():
            for method, operation in operations.items():
                yield from self.fill(method.upper(), path, self.body_for(operation))
        tasks, approvals = ([str(row.pk) for row in rows] for rows in self.marked_rows())
        selection = {"task": tasks, "approval": approvals, "action": "cancel"}
        for path in ("/tasks/act/", "/approvals/reject/"):
            yield Request("GET", f"{path}?{urlencode(selection, doseq=True)}")
        for path, format in product(["/audit/export/", "/api/v1/audit/export"], FORMATS):
            yield Request("GET", f"{path}?format={format}&task={tasks[0]}", quoted=(tasks[0],))
        yield Request("GET", "/api/v1/audit/feed?limit=1000")

    def fill(self, method, pattern, body=""):
        """Yield a request for each way of filling in the pattern's parameters."""
        parts = re.split(r"(<[^>]+>|{[^}]+})", pattern)
        choices = [
            self.values_for(part, pattern) if n % 2 else [part] for n, part in enumerate(parts)
        ]
        for values in product(*choices):
            yield Request(method, "".join(values), body, quoted=values[1::2])
        if method == "GET" and re.search(LISTS, pattern):
            yield from (Request("GET", f"{pattern}?{urlencode(each)}") for each in SEARCHES)

    def values_for(self, parameter, pattern):
        tasks, approvals = self.marked_rows()
        if "event_id" in parameter:
            hidden = Event.objects.exclude(team__in=["", "support"]).order_by("action", "pk")
            return [str(event.pk) for event in hidden.distinct("action")]
        if "sha256" in parameter:
            return [DOCUMENT.sha256, UPLOAD.sha256]
        if "files" in pattern:
            # An answer may quote the address, and then the marker in the content would not count.
            return [NEARLY]
        if "position" in parameter:
            return ["1"]
        if "id" in parameter and re.search("compare|/steps/", pattern):
            return [str(task.pk) for task in tasks.filter(workflow__endswith="clerk")]
        if "int:" in parameter:
            alerts = Alert.objects.values_list("pk", flat=True)
            return list(map(str, {1, users.find("fay").pk, *alerts}))
        if "id" in parameter and "provider" not in parameter:
            rows = approvals if "approvals" in pattern else tasks.order_by("tool").distinct("tool")
            own = Approval.objects if "approvals" in pattern else Task.objects
            batches = Approval.objects.filter(kind="batch") if "approvals" in pattern else ()
            chosen = (*rows[:4], *own.filter(team__in=["", "support"])[:4], *batches)
            return list(dict.fromkeys(str(row.pk) for row in chosen))
        if "scope" in parameter:
            return ["tool", "workflow", "team"]
        return [f"{MARKER}_wire", f"{MARKER}_parent", f"{MARKER}-team", NEARLY]

    def marked_rows(self):
        return self.work.tasks.order_by("created_at"), self.work.approvals.order_by("-created_at")

    def body_for(self, operation):
        names = re.findall(r"schemas/(\w+)", json.dumps(operation.get("requestBody")))
        schemas = [self.document["components"]["schemas"][name] for name in names]
        required = [field for schema in schemas for field in schema.get("required", ())]
        return json.dumps({field: JSON_VALUES[field] for field in required})

    def send(self, request):
        is_api = request.path.startswith(("/api/", "/metrics"))
        client = self.api.client if is_api else self.client
        kind = "application/json" if is_api else "application/x-www-form-urlencoded"
        response = client.generic(request.method, request.path, request.body, kind)
        self.statuses.add(response.status_code)
        return f"{response.headers}\n{response.getvalue().decode()}"

    def secrets_in(self, text, request):
        text = html.unescape(text).lower()
        for value in [html.unescape(request.path).lower(), *request.quoted]:
            text = text.replace(value, "") if any(s in value for s in self.secrets) else text
        return [secret for secret in self.secrets if secret in text]


def links_in(text, request):
    for address in re.findall(r'(?:href|data-refresh)="([/?][^"#]*)', text):
        path = urljoin(request.path, quote(html.unescape(address), safe="/?&=%+:"))
        # A link on a page about the marked work's own address would only quote that address.
        if not (path.startswith("/static/") or any(MARKER in value for value in request.quoted)):
            yield Request("GET", path)


def kind_of(request):
    """Links that differ only in the values of their query lead to the same code."""
    address = urlsplit(request.path)
    is_one_of_many = address.path.startswith(("/audit/events/", "/audit/actions/", "/people/"))
    path = re.sub(r"\d+", "", address.path) if is_one_of_many else address.path
    return request.method, path, frozenset(re.findall(r"(\w+)=", address.query))


@pytest.fixture
def work(db, http, settings):
    settings.CHANNEL_LAYERS = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}
    work = MarkedWork(http.address)
    announce()
    return work


def announce():
    sealing.seal()
    with asyncio.Runner() as loop:
        live_updates.announce(loop, notices.queue)


def test_no_page_route_or_export_has_the_marker(work, monkeypatch):
    sam, filters = Walker(work, "sam"), Filters(monkeypatch)
    monkeypatch.setattr(sam, "send", filters.noting(sam.send))
    assert sam.walk("GET") == {}
    assert filters.whose_removal_shows(sam, FILTERS) == FILTERS

    release = work.halt()
    assert sam.walk("GET", only=f"controls|kill-switch|{release.pk}") == {}
    decision = {"decision": "approve", "digest": release.digest}
    assert sam.api.post(f"/approvals/{release.pk}/decisions", decision).status_code == 200

    assert sam.walk("POST") == {}
    done_to_them = Event.objects.filter(team=f"{MARKER}-team", actor="sam")
    assert {event.action for event in done_to_them} == {"kill_switch.left_in_flight"}
    # The trail now also has the halt, its release, and all that the walk has posted.
    assert sam.walk("GET", only=r"export\?format=(jsonl|actions)$") == {}
    assert 500 not in sam.statuses


class Filters:
    """Notes which functions filter each request by team, and can turn one of the filters off."""

    def __init__(self, monkeypatch):
        self.requests, self.removed, self.current = defaultdict(list), None, None
        for name in ("condition", "__contains__"):
            monkeypatch.setattr(Visibility, name, self._switchable(getattr(Visibility, name)))

    def _switchable(self, method):
        def switchable(visibility, *args):
            frame = sys._getframe(1)
            function = frame.f_code.co_qualname.partition(".<")[0]
            place = f"{frame.f_globals['__name__'].rpartition('.')[2]}.{function}"
            if self.current and not self.removed and self.current not in self.requests[place]:
                self.requests[place].append(self.current)
            return method(EVERYTHING if place == self.removed else visibility, *args)

        return switchable

    def noting(self, send):
        def noting_send(request):
            self.current = request if request.method == "GET" else None
            return send(request)

        return noting_send

    def whose_removal_shows(self, walker, places):
        """Take each filter away in turn, and repeat the requests that passed through it."""
        noticed = set()
        for place in places:
            self.removed = place
            requests = self.requests[place][:MAX_REPEATED]
            if any(walker.secrets_in(walker.send(each), each) for each in requests):
                noticed.add(place)
        self.removed = None
        return noticed


def test_someone_who_oversees_all_teams_finds_every_secret(work):
    olga = Walker(work, "olga")
    lists = ["/api/v1/tasks", "/api/v1/approvals", "/approvals/?tab=pending"]
    lists += [f"/api/v1/tasks?parent={each.parent_id}" for each in work.tasks if each.line_number]
    lists += [f"/api/v1/tasks?dry_run_of={t.dry_run_of_id}" for t in work.tasks if t.is_dry_run]
    requests = [Request("GET", path) for path in lists]
    found = {secret for each in requests for secret in olga.secrets_in(olga.send(each), each)}
    assert found == set(work.secrets())
    downloads = [each for each in olga.requests() if each.method == "GET" and "files/" in each.path]
    assert [each.path for each in downloads if DOCUMENT.read().decode() in olga.send(each)] == [
        f"/files/{DOCUMENT.sha256}/{NEARLY}",
        f"/api/v1/files/{DOCUMENT.sha256}",
    ]


def test_no_notice_has_the_marker(work, http):
    work.halt()
    announce()
    while threads := sending.send_due():
        for thread in threads:
            thread.join()
    heard = " ".join(body.decode() for _, body in http.requests)
    assert "Refund 5" in heard
    assert "a drill" in heard
    assert [secret for secret in work.secrets() if secret in heard] == []


def test_the_gateway_neither_lists_nor_calls_nor_reports_the_marked_tools(work):
    sam = api("sam")
    listed = sam.mcp("tools/list").text
    assert "refund" in listed
    assert MARKER not in listed
    refused = sam.mcp("tools/call", name=f"{MARKER}_wire", arguments={}).text
    assert "belongs to a team that you are not in" in refused
    call = str(work.tasks.exclude(tool="").first().pk)
    assert (
        "no such call" in sam.mcp("tools/call", name="agentops_status", arguments={"id": call}).text
    )


def test_the_socket_says_nothing_of_the_marked_work(work):
    cookies = {name: browser(name).cookies for name in ("sam", "fay")}

    def marked_work_and_then_own():
        for task in (work.tasks.get(input__contains='"C"'), Task.objects.filter(team="support")[0]):
            decide(caller("olga"), task)
            sealing.seal()
            events = trail.take_sealed("clock", 100)
            yield sorted({topic for event in events for topic in live_updates._topics(event)}), task

    async def listen():
        talks = {name: await connect(cookies[name]) for name in cookies}
        rounds = await sync_to_async(list)(marked_work_and_then_own())
        for topics, _ in rounds:
            await get_channel_layer().group_send("console", {"type": "changed", "topics": topics})
        first = {name: (await talk.receive_output(60))["text"] for name, talk in talks.items()}
        return first, [str(task.pk) for _, task in rounds]

    first, (marked, own) = asyncio.run(listen())
    assert marked in first["fay"]
    assert own in first["sam"]
    assert marked not in first["sam"]


async def connect(cookies):
    headers = {"host": "localhost:8000", "origin": "http://localhost:8000"}
    headers["cookie"] = cookies.output(attrs=[], header="", sep=";")
    scope = {"type": "websocket", "path": "/live/", "query_string": b""}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
    talk = ApplicationCommunicator(application, scope)
    await talk.send_input({"type": "websocket.connect"})
    assert (await talk.receive_output(60))["type"] == "websocket.accept"
    return talk
