"""What is stored, and what the API answers, does not depend on anybody's language.

A person's POST runs with their language active, so one eager `gettext` on its way could put
Chinese into the trail for good.
"""

import json
import re
from datetime import timedelta
from itertools import product
from uuid import UUID

import pytest
from django.db import connection
from django.test import Client

from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER
from agentops.accounts.models import User
from agentops.health import alerts
from agentops.health.models import Alert
from agentops.tasks.models import Task
from approvals.models import Approval
from audit import sealing
from audit.models import Event
from audit.now import now
from tests.audit.conftest import verified
from tests.driving import PAST_SETTLING, advance, pending, run_all
from tests.languages.world import (
    CHINESE,
    PASSWORD,
    PLAN,
    POLICY,
    World,
    browser,
    payment_tool,
    unreviewed,
)
from tests.pages import open_page

# Characters, and their punctuation and full-width forms. JSON may have them as escapes.
CHINESE_TEXT = re.compile(r"[\u3000-\u9fff\uff00-\uffef]|\\u(?:[3-9][0-9a-f]|ff)[0-9a-f]{2}")
# It keeps the notes for the next page, in that page's language.
SESSIONS = "django_session"
# The event of each thing that `Office` does. They show that none of its posts was refused.
DONE = {
    *("task.submitted", "task.paused", "task.resumed", "task.cancel_requested"),
    *("task.run_again", "task.dry_run_started", "schedule.paused", "schedule.resumed"),
    *("approval.requested", "approval.approved", "approval.voted", "approval.edited"),
    *("approval.rejected", "approval.sent_back", "approval.answered", "approval.withdrawn"),
    *("batch.stopped", "kill_switch.tripped", "kill_switch.released", "policy.applied"),
    *("breaker.opened", "breaker.closed", "alert.acknowledged", "audit.exported"),
    *("user.added", "user.changed", "user.signed_in", "user.sign_in_refused", "user.signed_out"),
    *("user.password_changed", "token.created", "token.revoked", "deputy.named", "deputy.ended"),
}


def chinese_by_table():
    """A part of the first row with Chinese, for each table that has one."""
    found = {}
    with connection.cursor() as cursor:
        for table in set(connection.introspection.table_names()) - {SESSIONS}:
            for (row,) in cursor.execute(f"SELECT each::text FROM {table} AS each").fetchall():
                if match := CHINESE_TEXT.search(row):
                    found.setdefault(table, row[max(match.start() - 80, 0) : match.end() + 80])
    return found


class Office:
    """Two people who read the console in Chinese, and type only ASCII."""

    def __init__(self):
        self.world = World()
        self.maker, self.checker = browser("zqmaker"), browser("zqchecker")

    def post(self, client, address, **data):
        response = client.post(address, data, follow=True)
        assert response.status_code == 200, address
        assert CHINESE_TEXT.search(response.text)

    def send(self, client, address, typed=None, form="main form[method=post]", **more):
        """Send a page's own form, with its hidden fields."""
        page = open_page(client, address).send(typed, form, **more)
        page = page.accept(**more) if page.has("[name=accept]") else page
        assert page.status == 200, page.words()
        return page

    def decide(self, request, decision, typed=None):
        address = f"/approvals/{request.pk}/"
        self.send(self.checker, address, typed, "#decide", decision=decision, comment="zqcomment")

    def review(self):
        world = self.world
        for decision in ("approve", "reject", "send_back"):
            self.decide(pending(world.call(decision, world.pay)), decision)
        edited = world.call("edited", world.pay)
        self.decide(pending(edited), "edit", {"args.zqsum": "990"})
        self.decide(pending(world.call("staged", payment_tool("zqstaged"))), "approve")
        delayed = pending(world.call("delayed", payment_tool("zqdelayed")))
        self.decide(delayed, "approve")
        self.decide(delayed, "recall")
        listed = pending(world.call("many", world.pay))
        self.send(self.checker, f"/approvals/reject/?approval={listed.pk}", comment="zqcomment")
        asking = world.begin("asking", lambda run: run.ask("zqwhich", options=["zqthis"]))
        self.decide(pending(asking), "answer", {"option": "0"})

    def review_batches(self):
        batch = pending(self.world.batch("batched"))
        self.post(self.checker, f"/approvals/{batch.pk}/marks/", mark="drop 2")
        self.decide(batch, "approve")
        self.post(self.checker, f"/approvals/{batch.pk}/stop/", reason="zqreason")
        self.decide(pending(self.world.batch("refused")), "reject")

    def rescue(self):
        world = self.world
        happened, lost = world.unknown("happened"), world.unknown("lost")
        advance(PAST_SETTLING)
        self.decide(pending(run_all(happened)), "happened", {"result": "zqreceipt"})
        self.decide(pending(lost), "did_not_happen")
        self.decide(pending(world.escalated("supplied")), "supply", {"result": "zqreceipt"})
        self.decide(pending(failed := world.escalated("failed")), "fail")
        run_all()
        self.post(self.checker, f"/tasks/{failed.pk}/steps/1/again/", action="dry_run")
        self.post(self.checker, f"/tasks/{failed.pk}/act/", action="rerun", reason="zqreason")

    def run_tasks(self):
        typed = {"input.beneficiary": "zqacme", "input.zqsum": "12", "input.zqsum:currency": "USD"}
        task = self.send(self.maker, "/tasks/new/?workflow=zqform", typed).address
        run_all()
        for action in ("pause", "resume", "cancel"):
            self.post(self.maker, f"{task}act/", action=action, reason="zqreason")
        planned = self.send(self.maker, "/tasks/new/plan/", plan=PLAN).address.split("/")[2]
        run_all()
        self.post(self.maker, "/tasks/act/", task=planned, action="abandon", confirmed="yes")
        for action in ("pause", "resume"):
            self.post(self.maker, "/catalogue/schedules/zqnightly/", action=action)

    def control(self):
        for breaker, action in product(("tool zqpay", "team zqteam"), ("trip", "reset")):
            self.post(self.maker, "/controls/breaker/", breaker=breaker, action=action, reason="zq")
        self.post(self.maker, "/controls/trip/", reason="zqreason")
        self.world.call("held", unreviewed("zqheld"))
        self.send(self.maker, "/controls/release/", form="#release", reason="zqreason")
        self.decide(Approval.objects.get(tool="kill_switch"), "approve")
        # This one changes who sees what, has a warning, and would have decided calls differently.
        source = POLICY.replace("[zqboard]", "[zqboard, zqfinance]").replace("1000", "5")
        for each in (source, source.replace("zqnew", "zqnewer")):
            self.send(
                self.maker, "/controls/policy/edit/", source=each, reason="zq", action="propose"
            )
        self.decide(Approval.objects.filter(tool="policy").earliest("created_at"), "approve")
        alerts.watch([alerts.failing_channels_check(lambda: {"zqchannel": ""})])
        self.post(self.checker, f"/controls/alerts/{Alert.objects.earliest('pk').pk}/")

    def manage_people(self):
        self.post(self.maker, "/people/", name="zqnew", roles="reviewer", password=PASSWORD)
        person = f"/people/{users.find('zqnew').pk}/"
        self.send(self.maker, person, form="main form.card", action="save", groups="zqboard")
        self.send(self.maker, person, form="main form.filters", action="token", name="zqtoken")
        last_day = now().date() + timedelta(days=2)
        self.post(self.maker, f"{person}deputy/", deputy="zqsecond", last_day=last_day)
        self.post(self.maker, f"{person}deputy/", action="end")
        newcomer, new = Client(headers=CHINESE), f"{PASSWORD} zqagain"
        for password in ("zqguess", PASSWORD):
            self.post(newcomer, "/sign-in/", username="zqnew", password=password)
        passwords = {"oldpassword": PASSWORD, "password1": new, "password2": new}
        self.post(newcomer, "/account/password/", **passwords)
        self.post(newcomer, "/sign-out/")
        self.post(self.maker, person, action="deactivate")

    def audit(self):
        for format in ("actions", "csv", "jsonl"):
            exported = self.checker.get("/audit/export/", {"format": format}).getvalue()
            assert not CHINESE_TEXT.search(exported.decode())
        # The page that this leads to brings the list of actions up to date.
        self.post(self.checker, "/audit/verify/")


def answers(token, language):
    """What each route of the API answers, to ids that exist and to requests that are wrong."""
    client = Client(headers={"Authorization": f"Bearer {token}", "Accept-Language": language})
    ids = {
        "approvals": Approval.objects.distinct("kind").values_list("pk", flat=True),
        "tasks": Task.objects.distinct("state")
        .order_by("state", "pk")
        .values_list("pk", flat=True),
    }
    requests = [("GET", f"/api/v1/audit/actions?q={q}") for q in ("tool:zq", "since:zq", "zq:zq")]
    for path, operations in client.get("/api/v1/openapi.json").json()["paths"].items():
        known = ids["approvals" if "approvals" in path else "tasks"] if "{" in path else [""]
        # An export adds to the trail, and a stream does not end.
        if not path.endswith(("/export", "/stream")):
            addresses = [re.sub(r"{\w+}", str(id), path) for id in known]
            requests += [("GET", each) for each in addresses if "get" in operations]
        # Nothing is done without the fields that it needs, or to an id that does not exist.
        if "post" in operations and re.search("{|/(tasks|policy|kill-switch)", path):
            requests.append(("POST", re.sub(r"{\w+}", str(UUID(int=0)), path)))
    found = {}
    for method, address in requests:
        response = client.generic(method, address, "{}", "application/json")
        # Some answers say how much time has passed.
        text = re.sub(r"\d+", "0", response.getvalue().decode())
        found[method, address] = (response.status_code, text)
    return found


@pytest.mark.usefixtures("db")
def test_nothing_that_is_done_in_chinese_is_stored_or_answered_in_chinese():
    office = Office()
    office.review()
    office.review_batches()
    office.rescue()
    office.run_tasks()
    office.control()
    office.manage_people()
    run_all()
    office.audit()
    sealing.seal()

    assert DONE - set(Event.objects.values_list("action", flat=True)) == set()
    assert chinese_by_table() == {}
    assert verified().findings == []

    token = tokens.create(THE_SERVER, users.find("zqchecker"))
    in_english = answers(token, "en")
    User.objects.update(language="zh-hans")
    assert answers(token, "zh-CN") == in_english
    assert {200, 404, 422} <= {status for status, _ in in_english.values()}
    assert [key for key, (_, text) in in_english.items() if CHINESE_TEXT.search(text)] == []


@pytest.mark.usefixtures("db")
def test_chinese_that_a_person_types_is_found_in_a_column_and_in_json():
    users.add(THE_SERVER, "zqmaker", ["operator"])
    browser("zqmaker").post("/controls/trip/", {"reason": "演练"})
    assert {"guards_halt", "audit_event"} <= chinese_by_table().keys()
    assert CHINESE_TEXT.search(json.dumps("演练"))
