"""No page shows a string that has no translation.

The crawl finds its own way. It takes every address from Django's resolver, fills in the ids of a
world with work in every state, and also follows the links on the pages that it gets.
"""

import html
import re
import time
from itertools import product
from urllib.parse import urljoin, urlsplit

import pytest
from allauth.mfa.totp.internal.auth import format_hotp_value, hotp_value
from django.conf import settings
from django.test import Client
from django.urls import resolve
from django.utils.translation import trans_real

from agentops.accounts import first_admin, users
from agentops.accounts.callers import THE_SERVER
from agentops.guards.models import Breaker, Cause
from agentops.health.models import Alert
from agentops.tasks.call_states import CallState
from agentops.tasks.models import State, Task, WaitingFor
from approvals.kinds import Kind
from approvals.models import Approval, Status
from audit.actions import index
from audit.models import Action, Event
from tests.driving import pending
from tests.installation import PROJECT
from tests.languages import english
from tests.languages.world import CHINESE, DOCUMENT, FIXED_NAMES, PASSWORD, World, browser
from tests.pages import patterns

ROUTES = [
    each
    for each in dict.fromkeys(patterns())
    if not (each.startswith("api/") or f"/{each}" in settings.PROBE_PATHS)
]
# They lead to a provider of single sign-on, and show nothing of their own.
WITHOUT_A_PAGE = {"sign-in/<slug:provider_id>/", "sign-in/<slug:provider_id>/callback/"}
# What a halt, an alert or a damaged trail changes.
IN_TROUBLE = r"^/(controls/.*|audit/|audit/tasks/.*|tasks/|approvals/)?$"
ALERT_KINDS = {
    *("job", "unrestorable", "verification", "untaken", "host", "channel"),
    *("task_success", "rescued"),
}


class Crawl:
    """Opens pages in Chinese, and notes each English phrase with the first page that had it."""

    def __init__(self):
        self.english, self.routes, self.call_states, self.kinds_seen = {}, set(), set(), set()

    def get(self, client, address):
        return self.read(client.get(address, follow=True), address)

    def post(self, client, address, **data):
        return self.read(client.post(address, data, follow=True), address, "POST ")

    def read(self, response, address, method=""):
        if response.status_code != 404:
            self.routes.add(resolve(urlsplit(address).path).route)
        self.kinds_seen.add(kind_of(address))
        # A download keeps its language.
        if not response.streaming and "Content-Disposition" not in response:
            for phrase in english.in_page(response.text, FIXED_NAMES):
                self.english.setdefault(phrase, f"{method}{address}")
            self.call_states.update(re.findall(r'data-call-state="(\w+)"', response.text))
        return response

    def follow(self, client, addresses):
        """Open these, and one of each other kind of address that their pages link to."""
        links = [link for each in addresses for link in links_in(self.get(client, each), each)]
        for link in links:
            if kind_of(link) not in self.kinds_seen:
                links += links_in(self.get(client, link), link)

    def report(self):
        return "\n".join(f"{page}: {phrase}" for phrase, page in self.english.items())


def links_in(response, address):
    found = [] if response.streaming else re.findall(r'href="([/?][^"#]*)', response.text)
    links = (urljoin(address, html.unescape(each)) for each in found)
    return [link for link in links if not link.startswith(("/static/", "/audit/export/"))]


def kind_of(address):
    """Addresses that differ only in their ids and values lead to the same page. A tab does not."""
    parts = urlsplit(address)
    names = re.findall(r"tab=\w+|\w+(?==)", parts.query)
    return re.sub(r"[0-9a-f-]{36}|\d+", "", parts.path), frozenset(names)


def addresses_of(route, world):
    parts = re.split(r"<(?:\w+:)?(\w+)>", route)
    choices = [values_for(part, route, world) if n % 2 else [part] for n, part in enumerate(parts)]
    return ["/" + "".join(map(str, values)) for values in product(*choices)]


def values_for(parameter, route, world):
    """What a parameter is filled in with. One that is new has to be added here."""
    tasks, (section, _, rest) = world.tasks, route.partition("/<")
    is_main_page = rest.endswith(f":{parameter}>/")
    match section, parameter:
        case "tasks", "id" if is_main_page:
            return Task.objects.values_list("pk", flat=True)
        case "tasks", "id":
            return [tasks["agent"].pk, tasks["dry"].pk]
        case "approvals", "id" if is_main_page:
            return Approval.objects.values_list("pk", flat=True)
        case "approvals", "id":
            return [tasks["listed"].batches.get().pk]
        case "audit/tasks", "id":
            return [tasks[name].pk for name in ("paid", "parent", "batched", "undone")]
        case "audit/actions", "id":
            index.catch_up()
            actions = Action.objects.distinct("event_names", "outcome")
            return actions.values_list("pk", flat=True)
        case "audit/events", "id":
            return [Event.objects.filter(action="approval.approved").earliest("pk").pk]
        case "people", "id":
            return [users.find(name).pk for name in ("zqreviewer", "zqhost")]
        case "files", "sha256":
            return [DOCUMENT.sha256, "0" * 64]
        case "controls/alerts", "id":
            return Alert.objects.values_list("pk", flat=True)[:1]
        case _, "position" | "number":
            return [1]
        case _, "name" | "code" | "provider_id":
            return ["zqnightly"]
    pytest.fail(f"The crawl has no value for {parameter} in {route}.")


def read_every_event(crawl, client):
    address = "/audit/events/"
    while address:
        links = links_in(crawl.get(client, address), address)
        address = next((link for link in links if "cursor=" in link), None)


def be_refused(crawl, client, world):
    """Make the mistakes that people make."""

    def decide(name, **typed):
        request = pending(world.tasks[name])
        crawl.post(client, f"/approvals/{request.pk}/", **{"digest": request.digest} | typed)

    decide("pending", decision="reject")
    decide("pending", decision="approve", digest="zqstale")
    decide("pending", decision="edit", **{"args.beneficiary": "", "args.zqsum": "zqmuch"})
    decide("listed", decision="approve")
    decide("unknown", decision="happened")
    decide("asking", decision="answer")
    crawl.post(client, f"/tasks/{world.tasks['paid'].pk}/act/", action="pause")
    crawl.post(client, "/tasks/new/?workflow=zqform", key="zq", **{"input.zqcount": "zqmany"})
    crawl.post(client, "/controls/breaker/", action="trip", breaker="tool zqpay")
    crawl.post(client, "/controls/policy/edit/", source="rules: [{name: zqrule}]")
    crawl.post(client, "/people/", name="zqmaker", roles="agent")
    crawl.post(client, "/people/", name="zqnew", roles="agent", password="zq")
    crawl.post(client, "/account/deputy/", deputy="zqsecond", last_day="zqsoon")
    crawl.post(client, "/account/password/", oldpassword="zq", password1="zq", password2="zqq")
    for text in ("zqnothing", "tool:zqpays", "zqname:zq", "amount>zq", "since:zq", "outcome:zq"):
        crawl.get(client, f"/audit/?q={text}")
    for address in ("/zq/", "/tasks/?state=zq", "/audit/?cursor=zq"):
        crawl.get(client, address)
    crawl.get(browser("zqreviewer"), "/people/")


def sign_in(crawl):
    """Go through the pages that someone meets before the console, and set up a second factor."""
    client, credentials = Client(headers=CHINESE), {"username": "zqsecond", "password": PASSWORD}
    crawl.post(client, "/controls/trip/", reason="zqreason")
    crawl.post(client, "/sign-in/", username="zqsecond", password="zqguess")
    crawl.post(client, "/sign-in/", **credentials)
    crawl.post(client, "/account/confirm/", password="zqguess")
    crawl.post(client, "/account/confirm/", password=PASSWORD)
    secret = crawl.get(client, "/account/2fa/totp/activate/").context["form"].secret
    crawl.post(client, "/account/2fa/totp/activate/", code="0")
    code = format_hotp_value(hotp_value(secret, int(time.time()) // 30))
    crawl.post(client, "/account/2fa/totp/activate/", code=code)
    for route in ROUTES:
        if route.startswith("account/2fa/"):
            crawl.get(client, f"/{route}")
    crawl.post(client, "/sign-out/")
    crawl.post(client, "/sign-in/", **credentials)
    crawl.post(client, "/account/2fa/authenticate/", code="0")
    crawl.post(Client(headers=CHINESE, enforce_csrf_checks=True), "/sign-in/")


def test_no_page_shows_english(db, http):
    crawl = Crawl()
    crawl.post(Client(headers=CHINESE), f"/setup/{first_admin.new_code()}/", password="zq")
    world = World()
    checker = browser("zqchecker")
    crawl.follow(checker, ["/", "/tasks/", "/approvals/", "/controls/"])

    crawl.kinds_seen.clear()
    world.fill()
    sign_in(crawl)
    addresses = [address for route in ROUTES for address in addresses_of(route, world)]
    crawl.follow(checker, [*addresses, *(f"/tasks/?state={state}" for state in State)])
    crawl.get(browser("zqmaker"), f"/approvals/{pending(world.tasks['pending']).pk}/")
    be_refused(crawl, checker, world)

    world.add_channel(http.address)
    http.statuses = [500] * 1000
    world.go_wrong()
    world.notify()
    assert_has_every_kind_of_work()
    in_trouble = [each for each in addresses if re.match(IN_TROUBLE, each)]
    crawl.follow(checker, [*in_trouble, f"/tasks/{world.tasks['held'].pk}/"])
    read_every_event(crawl, checker)
    for route in ROUTES:
        if route != "sign-out/":
            crawl.post(checker, addresses_of(route, world)[0])

    assert not crawl.english, crawl.report()
    assert set(ROUTES) - crawl.routes == WITHOUT_A_PAGE
    assert crawl.call_states == set(CallState)


def assert_has_every_kind_of_work():
    # Tasks only pass through these. The crawl reads their names on the list's tabs.
    passing = {State.PLANNING, State.READY, State.ERROR, State.ROLLING_BACK}
    assert stored(Task, "state") >= set(State) - passing
    assert stored(Task, "waiting_for") - {""} == set(WaitingFor)
    assert stored(Approval, "kind") == set(Kind)
    assert stored(Approval, "status") == set(Status)
    assert stored(Breaker, "cause") == set(Cause)
    assert {kind.partition(":")[0] for kind in stored(Alert, "kind")} == ALERT_KINDS


def stored(model, field):
    return set(model.objects.values_list(field, flat=True))


def test_the_page_of_a_fault_shows_no_english(db, monkeypatch):
    users.add(THE_SERVER, "zqchecker", ["auditor"])
    monkeypatch.setattr(index, "catch_up", lambda: 1 / 0)
    crawl, client = Crawl(), browser("zqchecker")
    client.raise_request_exception = False
    assert crawl.get(client, "/audit/").status_code == 500
    assert not crawl.english, crawl.report()


def test_the_crawl_names_the_page_of_a_string_that_has_lost_its_translation(db, monkeypatch):
    users.add(THE_SERVER, "zqchecker", ["auditor"])
    catalogue = trans_real.translation("zh-hans")._catalog
    monkeypatch.setitem(catalogue, "Verify now", "Verify now")
    crawl = Crawl()
    crawl.get(browser("zqchecker"), "/audit/")
    assert crawl.report() == "/audit/: Verify now"


def test_no_template_has_words_outside_a_translation():
    found = [
        f"{path.relative_to(PROJECT)}: {phrase}"
        for path in sorted((PROJECT / "templates").rglob("*.html"))
        for phrase in english.in_template(path.read_text())
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "<p>{% if late %}Too late{% endif %}</p>",
        '<input placeholder="A payee">',
        '<a aria-label="Open {{ name }}"></a>',
        '<p>{{ team|default:"all" }}</p>',
        "{{ count }} {{ noun }}{{ count|pluralize }}",
        '{% include "console/_more.html" with label="Older" %}',
        '{% badge "failed" "Missing" %}',
    ],
)
def test_unmarked_words_are_found_wherever_a_template_has_them(source):
    assert len(english.in_template(source)) == 1
