"""An installation with work in every state, in which all that is not ours is recognisable.

Every word that its people, tools and models write begins with "zq". So any other Latin word on one
of its pages is the console's own.
"""

from contextlib import suppress
from datetime import timedelta

from django.test import Client

from agentops import File, Money, Permanent, Retry, StepFailed, Transient, agent, tool, workflow
from agentops.accounts import deputies, tokens, users
from agentops.accounts.callers import THE_SERVER
from agentops.agents.outside.call_protocol import propose
from agentops.engine import decisions
from agentops.guards import breakers, change_requests, kill_switch
from agentops.guards.models import Pace
from agentops.health import alerts
from agentops.health.models import Alert
from agentops.notify import channels, notices, sending
from agentops.sdk import registry
from agentops.tasks import actions, rerun, schedules, sent_events
from agentops.tasks.models import JobFailure
from agentops.tasks.submit import submit
from agentops.testing.database import execute_without_triggers
from agentops.testing.scripted_model import scripted
from audit import legal_holds, sealing, trail
from audit.actors import SERVER
from audit.now import now
from tests.audit.conftest import verified
from tests.driving import PAST_SETTLING, advance, decide, run, run_all, set_policy, usd
from tests.teams.company import EVERY_ROLE, caller

CHINESE = {"Accept-Language": "zh-CN"}
# These cannot have the marker: arguments that the console knows by name, and the scripted model.
FIXED_NAMES = {"beneficiary", "command", "iban", "invoice", "prompt", "script"}
PASSWORD = "zq zqlong zqpassword"
DOCUMENT = File("zqbill.pdf", b"%PDF-1.4 zq")
PLAN = """
steps:
  - {id: zqfirst, tool: zqread}
  - {id: zqnext, tool: zqpay, args: {beneficiary: zqplanned, zqsum: 1 USD}}
"""
POLICY = """
teams: {zqteam: {groups: [zqfinance], workflows: ["zqowned*"]}}
oversee: [zqboard]
rules:
  - {name: zqnew, match: {tool: zqpay, first_seen: beneficiary}, then: review}
  - {name: zqnever, match: {tool: zqpay, when: 'args.beneficiary == "zqbanned"'}, then: deny}
  - name: zqtwice
    match: {tool: zqstaged}
    then: review
    risk: high
    stages: [{group: zqboard}, {group: zqfinance, count: 2}]
  - {name: zqslowly, match: {tool: zqdelayed}, then: review, undo_window: 1h}
  - {name: zqquickly, match: {tool: zqbrief}, then: review, timeout: 1m, risk: high}
  - {name: zqsoon, match: {tool: zqlate}, then: review, timeout: 1m}
limits:
  - {name: zqdaily, tool: zqpay, amount: 1000 USD, per: day, by: beneficiary}
  - {name: zqration, tool: zqrationed, calls: 1, per: day, over: wait}
breakers:
  tools: {zqflaky: {failures: 1, cool_down: 1h}, zqsmall: {amount_history: 1}}
  workflows: {zqracing: {pace_factor: 2}}
tools:
  zqoutside: {effect: once, category: internal, summary: zqoutside}
  zqshell: {coding_agent: shell, summary: "zqrun {command}"}
"""


def browser(name):
    """A signed-in browser that asks for Chinese."""
    client = Client(headers=CHINESE)
    client.force_login(users.find(name))
    return client


class Zqlost(OSError):
    """After this error, a call may have happened."""


def payment_tool(name, error=None, undo_error=None, *, can_be_undone=True, **options):
    """Declare a tool that pays, or else raises the error."""

    def pay(beneficiary: str, zqsum: Money, invoice: str = "", iban: str = "") -> str:
        if error:
            raise error
        return "zqreceipt"

    def undo(zqreceipt: str) -> None:
        if undo_error:
            raise undo_error

    summary = f"{name} {{zqsum}} {{beneficiary}}"
    declared = tool(name=name, amount="zqsum", summary=summary, **options)(pay)
    if can_be_undone:
        declared.compensate(undo)
    return declared


def unreviewed(name, *errors, **options):
    return payment_tool(name, *errors, category="internal", **options)


class World:
    """`zqmaker` starts all work. `zqchecker` and `zqsecond` have every role too."""

    def __init__(self):
        for name in ("zqmaker", "zqchecker", "zqsecond"):
            groups = ["zqboard", "zqfinance"]
            users.add(THE_SERVER, name, EVERY_ROLE, groups=groups, password=PASSWORD)
        users.add(THE_SERVER, "zqreviewer", ["reviewer"], groups=["zqfinance"])
        users.add(THE_SERVER, "zqhost", ["agent"])
        self.pay = payment_tool("zqpay")
        self.read = tool(name="zqread", effect="read")(lambda: DOCUMENT)
        self.tasks = {}
        set_policy(POLICY)

        @workflow(summary="zqform {beneficiary}")
        def zqform(run, beneficiary: str, zqsum: Money, zqcount: int = 1, zqflag: bool = False):
            """Zqdescribed."""
            self.pay(beneficiary, zqsum)

        workflow(name="zqnightly", schedule="0 7 * * *")(lambda run: None)
        replies = [{"zqread": {}}, "zqanswer"]
        agent("zqagent", model=scripted(replies), instructions="zqorders", tools=[self.read])

    def start(self, name, body):
        """Start a task of a new workflow, which `self.tasks` then has by that name."""
        workflow(name=f"zq{name}")(body)
        self.tasks[name] = submit(caller("zqmaker"), f"zq{name}", {})
        return self.tasks[name]

    def begin(self, name, body):
        """The same, and take all work as far as it goes without people."""
        return run_all(self.start(name, body))

    def call(self, name, called, amount=90, beneficiary="zqacme"):
        return self.begin(name, lambda run: called(beneficiary, usd(amount)))

    def decide(self, task, choice="approve", by="zqchecker", **details):
        decide(caller(by), task, choice, comment="zqcomment", **details)
        return run_all(task)

    def batch(self, name):
        """A batch in which most lines have a flag."""
        lines = [
            {"beneficiary": to, "zqsum": usd(amount), "invoice": invoice, "iban": iban}
            for to, amount, invoice, iban in [
                (f"zq{name}", 10, "zq1", "zqold"),
                (f"zq{name}", 10, "zq1", "zqold"),
                (f"zq{name}", -5, "zq2", "zqnew"),
                ("zqbanned", 20, "zq3", ""),
            ]
        ]
        return self.begin(name, lambda run: len(run.batch(self.pay, lines, title="zqmonth")))

    def unknown(self, name):
        """A call that may have happened. An operator is asked once it has had time to settle."""
        return self.call(name, unreviewed(f"zq{name}", Zqlost("zqgone")))

    def escalated(self, name):
        refused = unreviewed(f"zq{name}", Permanent("zqrefused"))

        def body(run):
            with run.escalating():
                refused("zqacme", usd(5))

        return self.begin(name, body)

    def add_channel(self, address):
        url = f"http://{address}"
        channels.add(THE_SERVER, "zqchannel", url, is_webhook=True, team="*", language="zh-hans")

    def fill(self):
        """Add work of every kind."""
        self._add_reviews()
        self._add_troubles()
        self._add_waits()
        self._add_agents()
        self._add_breakers()
        self._operate()
        advance(PAST_SETTLING)
        run_all()
        self.decide(self.tasks["settled"], "happened", results=["zqreceipt"])
        self._add_unattended()

    def _add_reviews(self):
        def reasoned(run):
            self.read()
            run.note("zqnote")
            with run.because("zqgrounds", confidence=0.5):
                self.pay("zqacme", usd(990))

        self.decide(self.call("paid", self.pay))
        self.begin("pending", reasoned)
        self.decide(self.call("rejected", self.pay), "reject")
        self.decide(self.call("returned", self.pay, beneficiary="zqacne"), "send_back")
        self.decide(self.call("edited", self.pay), "edit", args={"beneficiary": "zqother"})
        self.decide(self.call("staged", payment_tool("zqstaged")))
        delayed = payment_tool("zqdelayed")
        self.decide(self.call("recallable", delayed))
        recalled = self.decide(self.call("recalled", delayed, 91))
        self.recall(recalled)
        self.call("expired", payment_tool("zqbrief"))
        self.call("overdue", payment_tool("zqlate"))
        self.call("denied", self.pay, beneficiary="zqbanned")
        self.begin("asking", lambda run: run.ask("zqwhich", options=["zqthis", "zqthat"]))
        self.decide(self.begin("asked", lambda run: run.ask("zqwhy")), "answer", results=["zqso"])
        self.batch("listed")
        self.decide(self.batch("batched"), drop=[2])

    def recall(self, task):
        approval = task.steps.get().approval
        decisions.decide(caller("zqchecker"), approval, "recall", digest=approval.digest)
        run_all()

    def _add_troubles(self):
        refused = unreviewed("zqrefused", Permanent("zqrefused"))
        once = unreviewed("zqonce", unique="beneficiary", can_be_undone=False)
        bought = unreviewed("zqbought")
        first = unreviewed("zqfirst", Permanent("zqclosed"), fallback=[bought])
        later = Retry(attempts=3, delay=3600)

        def undoing(name, called):
            self.begin(name, lambda run: [called("zqacme", usd(1)), refused("zqacme", usd(2))])

        def degraded(run):
            with suppress(StepFailed), run.optional("zqextra"):
                refused("zqacme", usd(3))
            first("zqacme", usd(4))

        undoing("undone", bought)
        undoing("stuck", unreviewed("zqstuck", None, Permanent("zqkept")))
        undoing("undoing", unreviewed("zqundoing", None, Zqlost("zqgone")))
        undoing("failed", once)
        self.call("repeated", once, 1)
        self.call("retrying", unreviewed("zqbusy", Transient("zqbusy"), retry=later))
        self.begin("degraded", degraded)
        self.unknown("unknown")
        self.unknown("settled")
        self.escalated("escalated")
        self.decide(self.escalated("rescued"), "supply", results=["zqreceipt"])
        self.decide(self.escalated("abandoned"), "fail")

    def _add_waits(self):
        maker, rationed = caller("zqmaker"), unreviewed("zqrationed")
        hosted = tool(name="zqhosted", host="zqhost", effect="read")(lambda: None)
        self.begin("sleeping", lambda run: run.sleep(3600))
        listening = self.begin("listening", lambda run: [run.wait_for("zqnews") for _ in range(2)])
        sent_events.send(maker, listening.pk, "zqnews", "zqpayload")
        self.begin("parent", lambda run: run.join([run.spawn("zqsleeping")]))
        self.begin("limited", lambda run: [rationed("zqacme", usd(each)) for each in (1, 2)])
        self.begin("hosted", lambda run: hosted())
        actions.pause(maker, self.call("paused", self.pay, 92).pk, "zqreason")
        actions.cancel(maker, self.call("cancelled", self.pay, 93).pk, "zqreason")
        self.start("stranded", lambda run: None)
        del registry.workflows["zqstranded"]

    def _add_agents(self):
        maker = caller("zqmaker")
        self.tasks["agent"] = run_all(submit(maker, "zqagent", {"prompt": "zqprompt"}))
        changes = rerun.Changes(dry_run=True, instructions="zqother")
        self.tasks["dry"] = rerun.rerun(maker, self.tasks["agent"].pk, "zqreason", changes)
        submit(maker, "plan", {"plan": PLAN})
        arguments = {"beneficiary": "zqsupplier", "zqsum": {"amount": "7", "currency": "USD"}}
        agent("zqpayer", model=scripted([{"zqpay": arguments}]), tools=[self.pay])
        for _ in range(2):
            submit(maker, "zqpayer", {"prompt": "zqprompt"}, conversation="zqchat")
        propose(maker, "zqshell", {"command": "zqcommand"}, conversation="zqsession")

    def _add_breakers(self):
        flaky = unreviewed("zqflaky", Transient("zqdown"), retry=Retry(attempts=1))
        small = unreviewed("zqsmall")
        self.call("failing", flaky)
        self.call("shielded", flaky)
        self.begin("unusual", lambda run: [small("zqacme", usd(each)) for each in (1, 500)])
        Pace.objects.create(workflow="zqracing", minute=now() - timedelta(days=2), calls=1)
        look = tool(name="zqlook", effect="read")(lambda zqitem: None)
        self.begin("racing", lambda run: [look(each) for each in range(6)])
        breakers.watch_pace()
        breakers.trip(caller("zqmaker"), "tool", "zqonce", "zqreason")
        breakers.reset(caller("zqmaker"), "tool", "zqonce", "zqreason")
        breakers.trip(caller("zqmaker"), "team", "zqteam", "zqreason")
        self.call("owned", unreviewed("zqteams"))

    def _operate(self):
        maker, last_day = caller("zqmaker"), now().date() + timedelta(days=2)
        schedules.set_paused(maker, "zqnightly", True, "zqreason")
        deputies.name(maker, "zqreviewer", "zqsecond", last_day=last_day)
        users.change(maker, "zqhost", roles=["agent", "auditor"])
        tokens.create(maker, users.find("zqhost"), name="zqtoken")
        legal_holds.place(SERVER, "zqhold", "zqreason", tasks=[self.tasks["paid"].pk])
        stricter = POLICY.replace("oversee: [zqboard]", "oversee: [zqboard, zqfinance]")
        change_requests.propose_policy(maker, stricter.replace("1000", "50"), "zqreason")

    def _add_unattended(self):
        """No worker runs after this, so these stay as they are."""
        self.start("queued", lambda run: None)
        advance(PAST_SETTLING)
        propose(caller("zqhost"), "zqoutside", {}, conversation="zqsession", claimant="zqone")
        sealing.seal()
        verified()

    def go_wrong(self):
        """Halt, damage the trail, fail a job and a channel, and raise every alert."""
        kill_switch.trip(caller("zqmaker"), "zqreason")
        held = unreviewed("zqheld")
        run(self.start("held", lambda run: held("zqacme", usd(1))))
        change_requests.request_release(caller("zqmaker"), "zqreason")
        sealing.seal()
        of_a_task = f"task = '{self.tasks['paid'].pk}' AND action = 'task.started'"
        execute_without_triggers(f"DELETE FROM audit_event WHERE {of_a_task}")
        verified()
        times = {"since": now(), "expires_at": now() + timedelta(hours=1)}
        JobFailure.objects.create(job="zqjob", item="zqitem", error="zqerror", count=2, **times)
        alerts.watch([alerts.failing_channels_check(lambda: {"zqchannel": ""})])
        alerts.acknowledge(caller("zqmaker"), Alert.objects.earliest("pk").pk)

    def notify(self):
        """Write the notices for all that has happened, and try to send them."""
        sealing.seal()
        notices.queue(trail.take_sealed("notices", 1000))
        for thread in sending.send_due():
            thread.join()
