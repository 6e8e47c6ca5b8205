"""Every page, route and socket, with every role and with none."""

import asyncio
import re
import subprocess
from io import BytesIO

import pytest
from asgiref.testing import ApplicationCommunicator
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from agentops import agent, workflow
from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER
from agentops.accounts.models import Role
from agentops.agents.outside.call_protocol import propose
from agentops.guards import kill_switch
from agentops.guards.policy import versions
from agentops.health.models import Alert
from agentops.tasks import rerun, sent_events
from agentops.tasks.files import access
from agentops.tasks.models import Task
from agentops.tasks.submit import submit
from agentops.testing.scripted_model import scripted
from audit import sealing
from audit.actors import SERVER
from audit.models import Event
from tests.driving import Desk, Shop, begin, decide, pending, run, run_all, start, usd
from tests.installation import AGENTOPS, Installation
from tests.pages import patterns

ANYONE = {"nobody", *Role.values}
USERS, STAFF = set(Role.values), set(Role.values) - {"agent"}
OPERATING = {"operator", "admin"}
AUDITING, STARTING = OPERATING | {"auditor"}, OPERATING | {"agent"}

# For each pattern, who gets past its door: by GET, and by POST. None if it lacks the method.
PAGES = {
    "healthz": (ANYONE, None),
    "readyz": (ANYONE, None),
    "metrics": (STAFF, None),
    "": (STAFF, None),
    "frame/": (STAFF, None),
    "approvals/": (STAFF, None),
    "approvals/reject/": (STAFF, STAFF),
    "approvals/<uuid:id>/": (STAFF, {"reviewer"}),
    "approvals/<uuid:id>/marks/": (None, STAFF),
    "approvals/<uuid:id>/stop/": (None, STAFF),
    "approvals/<uuid:id>/lines.csv": (STAFF, None),
    "tasks/": (STAFF, None),
    "tasks/act/": (OPERATING, OPERATING),
    "tasks/new/": (OPERATING, OPERATING),
    "tasks/rerun/": (OPERATING, None),
    "tasks/new/plan/": (OPERATING, OPERATING),
    "tasks/<uuid:id>/": (STAFF, None),
    "tasks/<uuid:id>/compare/": (STAFF, None),
    "tasks/<uuid:id>/steps/<int:position>/": (STAFF, None),
    "tasks/<uuid:id>/steps/<int:position>/again/": (OPERATING, OPERATING),
    "tasks/<uuid:id>/steps/<int:position>/request/": (STAFF, None),
    "tasks/<uuid:id>/act/": (None, OPERATING),
    "files/<str:sha256>/<str:name>": (STAFF, None),
    "catalogue/": (STAFF, None),
    "catalogue/schedules/<str:name>/": (None, OPERATING),
    "controls/": (STAFF, None),
    "controls/trip/": (None, OPERATING),
    "controls/release/": (OPERATING, OPERATING),
    "controls/breaker/": (None, OPERATING),
    "controls/alerts/": (STAFF, None),
    "controls/alerts/<int:id>/": (None, OPERATING),
    "controls/notifications/": (STAFF, None),
    "controls/policy/": (STAFF, None),
    "controls/policy/<int:number>/": (STAFF, None),
    "controls/policy/edit/": (OPERATING, OPERATING),
    "audit/": (AUDITING, None),
    "audit/actions/<event_id:id>/": (AUDITING, None),
    "audit/events/": (AUDITING, None),
    "audit/events/<event_id:id>/": (AUDITING, None),
    "audit/verify/": (None, AUDITING),
    "audit/tasks/<uuid:id>/": (AUDITING, None),
    "audit/export/": (AUDITING, None),
    "people/": ({"admin"}, {"admin"}),
    "people/<int:id>/": ({"admin"}, {"admin"}),
    "people/<int:id>/deputy/": ({"admin"}, {"admin"}),
    "account/deputy/": (STAFF, STAFF),
    "account/language/": (USERS, USERS),
    "team/": (None, STAFF),
    "setup/<str:code>/": (set(), set()),
    "sign-in/": (ANYONE, ANYONE),
    "sign-in/inactive/": (ANYONE, None),
    "sign-in/cancelled/": (ANYONE, None),
    "sign-in/<slug:provider_id>/": (set(), set()),
    "sign-in/<slug:provider_id>/callback/": (set(), set()),
    "account/": (ANYONE, ANYONE),
    "account/confirm/": (USERS, USERS),
    "account/password/": (USERS, USERS),
    "account/2fa/": (USERS, None),
    "account/2fa/authenticate/": (USERS, USERS),
    "account/2fa/reauthenticate/": (USERS, USERS),
    "account/2fa/totp/activate/": (USERS, USERS),
    "account/2fa/recovery-codes/generate/": (USERS, USERS),
    # None of them has a second factor to show or to remove.
    "account/2fa/totp/deactivate/": (set(), set()),
    "account/2fa/recovery-codes/": (set(), set()),
    "account/2fa/recovery-codes/download/": (set(), set()),
    # Last, because it ends their sessions.
    "sign-out/": (USERS, set()),
}
# The same for the API, about another user's task.
ROUTES = {
    "POST /tasks": STARTING,
    "GET /tasks": USERS,
    "GET /tasks/{id}": STAFF,
    "GET /tasks/{id}/steps": STAFF,
    "GET /tasks/{id}/steps/{position}/request": STAFF,
    **dict.fromkeys(["POST /host/poll", "POST /host/claim"], {"agent"} | OPERATING),
    # Only the host that has claimed a call can report on it.
    "POST /host/calls/{id}/report": set(),
    "GET /tasks/{id}/calls": STAFF,
    "GET /tasks/{id}/stream": STAFF,
    "POST /tasks/rerun": OPERATING,
    "GET /tasks/{id}/plan": STAFF,
    "POST /tasks/{id}/events/{name}": OPERATING,
    **{f"POST /tasks/{{id}}/{verb}": OPERATING for verb in ("pause", "resume", "rerun", "cancel")},
    "POST /plans": STARTING,
    "POST /files": STARTING,
    "GET /files/{sha256}": STAFF,
    "POST /calls": STARTING,
    "GET /calls/{id}": STAFF,
    "POST /calls/{id}/claim": set(),
    "POST /calls/{id}/report": set(),
    **{
        f"GET /{name}": STAFF
        for name in ("tools", "schedules", "policy", "limits", "breakers", "kill-switch")
    },
    **{f"POST /schedules/{{workflow}}/{verb}": OPERATING for verb in ("pause", "resume")},
    "POST /policy": OPERATING,
    **{f"POST /breakers/{{scope}}/{{name}}/{verb}": OPERATING for verb in ("trip", "reset")},
    "GET /approvals": USERS,
    "GET /approvals/{id}": STAFF,
    "POST /approvals/{id}/decisions": {"reviewer"},
    "GET /approvals/{id}/lines": STAFF,
    "POST /approvals/{id}/stop": OPERATING | {"reviewer"},
    **{f"POST /kill-switch/{verb}": OPERATING for verb in ("trip", "release")},
    "GET /deputies": STAFF,
    "POST /deputies/{user}": {"admin"},
    # Nobody has a deputy, so even an admin finds nothing to end.
    "POST /deputies/{user}/end": set(),
    "GET /audit": AUDITING,
    "GET /audit/export": AUDITING,
    "GET /audit/actions": AUDITING,
    "GET /audit/feed": AUDITING,
    "GET /audit/tasks/{id}": AUDITING,
    **{f"{method} /audit/verification": AUDITING for method in ("GET", "POST")},
}
QUERIES = {"POST /files": "?name=a.json"}
BODIES = {
    "/host/poll": {"process": "a", "functions": []},
    "/host/claim": {"process": "a", "functions": [], "claimant": "a"},
    "/host/calls/{id}/report": {},
    "/tasks/rerun": {"waiting_for": "code"},
    "/tasks": {"workflow": "none"},
    "/plans": {"plan": ""},
    "/calls": {"tool": "a b"},
    "/policy": {"source": "?", "reason": "x"},
    "decisions": {"decision": "approve", "digest": "stale"},
    "/deputies/{user}": {"deputy": "nobody", "until": "2000-01-01"},
    "claim": {},
    "report": {},
}


@pytest.fixture
def clients(db):
    found = {"nobody": Client()}
    for role in Role.values:
        user = users.add(THE_SERVER, f"the-{role}", [role], password="a long enough password")
        found[role] = Client(headers={"Authorization": f"Bearer {tokens.create(THE_SERVER, user)}"})
        found[role].force_login(user)
    return found


@pytest.fixture
def things(cast):
    """What the parameters of each path stand for."""
    desk = Desk()
    batch = run(begin(lambda run: run.batch(desk.transfer, [{"to": "a", "amount": usd(1)}])))
    workflow(name="daily", schedule="0 7 * * *")(lambda run: None)
    versions.apply(SERVER, "min_confidence: 0.5")
    plan = "steps: [{tool: transfer, args: {to: a, amount: 1 USD}}]"
    task = run(submit(cast.agent, "plan", {"plan": plan}))
    file = access.upload(cast.agent, "a.txt", None, BytesIO(b"text"))
    sent_events.send(cast.agent, task.pk, "document", file)
    agent("clerk", model=scripted(["Done."]))
    asked = run(submit(cast.agent, "clerk", {"prompt": "Go"}))
    dry_run = run(rerun.rerun(THE_SERVER, asked.pk, changes=rerun.Changes(dry_run=True)))
    sealing.seal()
    return {
        "dry run": dry_run.pk,
        "agent": asked.pk,
        "approvals": pending(task).pk,
        "batch": pending(batch).pk,
        "tasks": task.pk,
        "calls": propose(cast.agent, "wipe", {})[0].task.pk,
        "files": file["sha256"],
        "schedules": "daily",
        "alerts": Alert.objects.create(kind="k", priority="P2", text="", path="/").pk,
        "events": Event.objects.first().pk,
        "actions": Event.objects.get(action="approval.requested", task=task.pk).pk,
        "people": cast.agent.user.pk,
        "deputies": "reviewer",
        "breakers": "tool",
        "tool": "transfer",
    }


def filled(path, things):
    parts = []
    if path.rstrip("/").endswith(("marks", "stop", "lines", "lines.csv")):
        things = things | {"approvals": things["batch"]}
    if path.rstrip("/").endswith(("compare", "request")):
        things = things | {"tasks": things["dry run" if "compare" in path else "agent"]}
    for part in path.split("/"):
        parts.append(str(things.get(parts[-1], 1)) if re.match(r"[<{]", part) else part)
    return "/".join(parts)


def is_let_in(answer):
    is_sent_to_sign_in = answer.status_code == 302 and answer.url.startswith("/sign-in/")
    assert answer.status_code != 500
    return not is_sent_to_sign_in and answer.status_code not in (401, 403, 404, 405)


def test_every_page_with_every_role(clients, things):
    assert {path for path in patterns() if not path.startswith("api/")} == PAGES.keys()
    form = {"action": "pause", "decision": "approve", "digest": "stale"}
    found = {}
    for pattern, methods in PAGES.items():
        path = filled(f"/{pattern}", things)
        given = form | {"action": "trip", "breaker": "tool transfer"} if "breaker" in path else form
        gets = {role for role, client in clients.items() if is_let_in(client.get(path))}
        posts = {role for role, client in clients.items() if is_let_in(client.post(path, given))}
        if (gets, posts) != tuple(each or set() for each in methods):
            found[pattern] = (gets, posts)
    assert found == {}, found


def test_every_route_with_every_role(clients, things):
    document = Client().get("/api/v1/openapi.json").json()["paths"]
    assert {
        f"{v.upper()} {p.removeprefix('/api/v1')}" for p, vs in document.items() for v in vs
    } == ROUTES.keys()
    found = {}
    for route, expected in ROUTES.items():
        verb, path = route.split()
        body = BODIES.get(path, BODIES.get(path.rpartition("/")[2], {"reason": "x"}))
        path = filled(f"/api/v1{path}", things) + QUERIES.get(route, "")
        answers = {
            role: client.get(path) if verb == "GET" else client.post(path, body, "application/json")
            for role, client in clients.items()
        }
        assert answers["nobody"].status_code == 401
        if (let_in := {role for role, answer in answers.items() if is_let_in(answer)}) != expected:
            found[route] = let_in
    assert found == {}


def first_answer(scope, message):
    from agentops.site.asgi import application

    async def ask():
        talk = ApplicationCommunicator(application, scope | {"query_string": b""})
        await talk.send_input(message)
        return await talk.receive_output(60)

    return asyncio.run(ask())


def test_the_socket_and_the_gateway_with_every_role(clients, settings):
    settings.CHANNEL_LAYERS = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}
    heard, served = set(), set()
    for role, client in clients.items():
        headers = {"host": "localhost:8000", "origin": "http://localhost:8000"}
        headers["cookie"] = client.cookies.output(attrs=[], header="", sep=";")
        headers["authorization"] = client.defaults.get("HTTP_AUTHORIZATION", "")
        scope = {"headers": [(name.encode(), value.encode()) for name, value in headers.items()]}
        socket = first_answer(
            scope | {"type": "websocket", "path": "/live/"}, {"type": "websocket.connect"}
        )
        heard |= {role} if socket["type"] == "websocket.accept" else set()
        gateway = first_answer(
            scope | {"type": "http", "path": "/mcp", "method": "POST"}, {"type": "http.request"}
        )
        served |= {role} if gateway["status"] not in (401, 403) else set()
    assert (heard, served) == (STAFF, STARTING)


def test_every_form_needs_its_csrf_token_and_every_page_has_the_policy(cast, things):
    client = Client(enforce_csrf_checks=True)
    client.force_login(cast.maker.user)
    for pattern, (_, posters) in PAGES.items():
        answer = client.post(filled(f"/{pattern}", things))
        assert not posters or "the form was out of date" in answer.text
        assert "default-src 'self'" in answer["Content-Security-Policy"]
        assert "unsafe" not in answer["Content-Security-Policy"]


def test_no_page_makes_more_queries_for_more_rows(cast, client, things):
    def grow(times):
        for number in range(times):
            users.add(
                THE_SERVER, f"user-{times}-{number}", ["reviewer"], groups=[f"group-{number}"]
            )
            tasks = [run(start(desk.pay, cast.agent, to=f"payee-{number}")) for _ in range(3)]
            decide(cast.reviewer, tasks[0])
            run(tasks[0])
            decide(cast.reviewer, tasks[1])
            # Calls of several steps, calls that were undone, and a task that grows.
            run(start(shop.shop, items="a unsold"))
            run(start(stuck))
            sent_events.send(THE_SERVER, growing.pk, "more", None)
            run_all()
        kill_switch.trip(cast.operator, "drill")
        for task in Task.objects.filter(finished_at=None):
            run(task)
        sealing.seal()
        counts = {}
        for path in paths:
            with CaptureQueriesContext(connection) as queries:
                assert client.get(path).status_code == 200, path
            counts[path] = len(queries)
        kill_switch.release(SERVER, "over")
        return counts

    desk, shop = Desk(), Shop()

    @workflow
    def stuck(run):
        with run.escalating():
            shop.buy("unsold")

    @workflow
    def grows(run):
        for number in range(100):
            run.wait_for("more")
            shop.buy(f"item-{number}")
            run.spawn(shop.shop, {"items": "a b"})

    growing = start(grows)
    client.force_login(cast.maker.user)
    staff_pages = [p for p, (who, _) in PAGES.items() if who and who <= STAFF and p != "metrics"]
    # A proof takes a query for each level of the tree, and an export streams in batches.
    paths = [filled(f"/{p}", things) for p in staff_pages if not re.match(r"audit/.", p)]
    paths += [f"/approvals/?tab={tab}" for tab in ("pending", "decided")]
    paths.remove("/tasks/act/")
    paths += [
        f"/tasks/{growing.pk}/",
        f"/tasks/act/?action=cancel&task={growing.pk}",
        "/tasks/?q=payee",
    ]
    few, many = grow(1), grow(6)
    assert {path: (few[path], many[path]) for path in paths if many[path] > few[path]} == {}


def test_djangos_deployment_check_is_clean_in_production_settings(tmp_path):
    env = Installation(tmp_path, AGENTOPS_URL="https://agentops.example.com").env
    argv = [AGENTOPS, "check", "--deploy", "--fail-level", "WARNING"]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert done.stdout.strip() == "System check identified no issues (0 silenced).", done.stderr
