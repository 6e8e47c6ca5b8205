"""One team's work of every kind, with a marker in each of its fields."""

from contextlib import suppress
from datetime import timedelta
from io import BytesIO

from agentops import File, Money, Retry, Run, StepFailed, Transient, agent, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.agents.outside.call_protocol import propose
from agentops.guards import breakers, change_requests, kill_switch
from agentops.health import alerts
from agentops.notify import channels
from agentops.tasks import actions, schedules, sent_events
from agentops.tasks.files import access
from agentops.tasks.models import JobFailure, Task
from agentops.tasks.rerun import Changes, rerun
from agentops.tasks.submit import submit
from agentops.testing.scripted_model import scripted
from approvals.models import Approval
from audit import legal_holds
from audit.actors import SERVER
from audit.now import now
from tests.driving import decide, run, run_all, set_policy, usd
from tests.teams.company import EVERY_ROLE, add_user, api, caller

MARKER = "zqmark"
AMOUNT = "7391.73"
# Both teams have this line in a batch.
OWN_LINE = {"to": "acme", "amount": usd(3), "order": "L-1"}
DOCUMENT = File(f"{MARKER}.pdf", f"%PDF-1.4 {MARKER}".encode())
UPLOAD = File(f"{MARKER}.txt", MARKER.encode())
POLICY = f"""
# A comment about {MARKER}
teams:
  {MARKER}-team: {{groups: [finance], workflows: ["{MARKER}*"], tools: ["{MARKER}*"]}}
  support: {{groups: [helpdesk], workflows: ["help*"]}}
oversee: [audit]
rules:
  - {{name: {MARKER} rule, match: {{tool: {MARKER}_wire}}, then: review, reason: {MARKER}}}
  - {{name: {MARKER} flow, match: {{workflow: {MARKER}_pay}}, then: review}}
  - {{name: new payee, match: {{tool: [refund, {MARKER}_wire], first_seen: to}}, then: review}}
limits:
  - {{name: {MARKER} limit, tool: {MARKER}_wire, amount: 90000 USD, per: day}}
  - {{name: refunds, tool: [refund, {MARKER}_wire], amount: 90000 USD, per: day}}
  - {{name: by payee, tool: refund, amount: 90000 USD, per: day, by: to}}
breakers: {{failures: 1, tools: {{{MARKER}_wire: {{failures: 3}}}}}}
tools:
  {MARKER}_outside: {{effect: once, category: internal, summary: {MARKER}}}
  shell: {{effect: once, category: internal}}
"""


class MarkedWork:
    """`sam`, in support, has every role, and work of his own that is like the marked team's."""

    def __init__(self, hook_address):
        self._declare()
        for name, group in {"fay": "finance", "sam": "helpdesk", "olga": "audit"}.items():
            add_user(name, group, roles=EVERY_ROLE)
        add_user("finn", "finance", roles=["reviewer", "operator"])
        add_user("both", "finance", "helpdesk", roles=["agent"])
        set_policy(POLICY)
        hook = {"url": f"http://{hook_address}", "is_webhook": True}
        channels.add(THE_SERVER, "for-support", team="support", **hook)
        channels.add(THE_SERVER, "for-helpdesk", group="helpdesk", **hook)
        channels.add(THE_SERVER, "for-nobody", **hook)
        # It takes only a topic of which there is news for everyone, and so hears no marker.
        channels.add(THE_SERVER, MARKER, team=f"{MARKER}-team", topics=["kill_switch"], **hook)
        self._do_marked_work()
        self._do_own_work()
        self._operate()

    @property
    def tasks(self):
        return Task.objects.filter(team=f"{MARKER}-team")

    @property
    def approvals(self):
        return Approval.objects.exclude(team__in=["", "support"])

    def secrets(self):
        """All that would give the work away: the marker, its amount, and its ids."""
        ids = [str(row.pk)[:8] for row in (*self.tasks, *self.approvals)]
        return [MARKER, AMOUNT, f"{Money(AMOUNT, 'USD').amount:,}", "7,39", *ids]

    def _declare(self):
        @tool(amount="amount", unique="order", mcp=True, summary="Refund {amount} to {to}")
        def refund(to: str, amount: Money, order: str, note: str = "") -> str:
            return f"receipt {note}"

        refund.compensate(lambda receipt: None)

        @tool(effect="read", last_good=3600, retry=Retry(attempts=1))
        def rate(currency: str) -> str:
            if self.is_down:
                raise Transient(self.is_down)
            return f"{MARKER} rate"

        @tool(name=f"{MARKER}_wire", amount="amount", mcp=True)
        def wire(to: str, amount: Money) -> str:
            """Wires for zqmark."""
            return MARKER

        @tool(effect="read")
        def fetch_document() -> File:
            return DOCUMENT

        @workflow(name=f"{MARKER}_pay", summary=f"{MARKER} {{to}}")
        def pay(run: Run, to: str, order: str = MARKER, note: str = MARKER) -> str:
            """Pays for zqmark."""
            run.note(MARKER)
            with run.because(f"because of {MARKER}", confidence=0.9):
                return refund(to, usd(AMOUNT), order, note)

        @workflow(name=f"{MARKER}_parent", schedule="0 7 * * *")
        def parent(run: Run) -> None:
            fetch_document()
            run.spawn(rates, {})
            run.wait_for("news")
            run.ask(f"{MARKER}?", options=[MARKER])
            wire(MARKER, usd(AMOUNT))

        @workflow(name=f"{MARKER}_batch")
        def batch(run: Run) -> None:
            lines = [{"to": "acme", "amount": usd(AMOUNT), "order": f"{MARKER} {n}"} for n in "12"]
            run.batch(refund, [*lines, OWN_LINE], title=MARKER, at_once=1)

        @workflow
        def help_many(run: Run) -> None:
            run.batch(refund, [OWN_LINE])

        @workflow
        def rates(run: Run) -> str:
            return rate("EUR")

        @workflow(name=f"{MARKER}_rates")
        def own_rates(run: Run) -> str:
            return rate("EUR") + rate(MARKER)

        @workflow
        def help(run: Run, to: str, order: str, amount: str = "5") -> None:
            with suppress(StepFailed), run.optional("get the rate"):
                rate("EUR")
            refund(to, usd(amount), order)

        agent(f"{MARKER}_clerk", model=scripted([MARKER]), instructions=MARKER)
        self.is_down = ""

    def _marked(self, name, **input):
        key = f"{MARKER} {Task.objects.count()}"
        options = {"metadata": {MARKER: MARKER}, "idempotency_key": key}
        return run_all(submit(caller("fay"), f"{MARKER}_{name}", input, **options))

    def _do_marked_work(self):
        # Support is about to use the same payee, the same order, and a payee that looks alike.
        for input in ({"to": "acme", "order": "A-1"}, {"to": f"{MARKER}-supplies"}):
            paid = self._marked("pay", **input)
            decide(caller("finn"), paid, comment=MARKER)
            assert run(paid).state == "completed"
        decide(caller("finn"), self._marked("pay", to="acme", order="B"), "reject", comment=MARKER)
        self._marked("pay", to="acme", order="C")
        actions.pause(caller("fay"), self._marked("pay", to=MARKER, order="D").pk, MARKER)
        actions.cancel(caller("fay"), self._marked("pay", to=MARKER, order="E").pk, MARKER)
        changes = Changes(dry_run=True, instructions=f"More {MARKER}")
        rerun(caller("fay"), self._marked("clerk", prompt=MARKER).pk, MARKER, changes)
        self._marked("batch")
        parent = self._marked("parent")
        sent_events.send(caller("fay"), parent.pk, "news", MARKER)
        decide(caller("finn"), run(parent), "answer", results=[MARKER])
        run_all()
        access.upload(caller("fay"), UPLOAD.name, None, BytesIO(UPLOAD.read()))
        self.is_down = f"down for {MARKER}"
        self._marked("rates")
        plan = f"name: {MARKER}\nsteps: [{{tool: {MARKER}_wire, args: {{to: x, amount: 1 USD}}}}]"
        run(submit(caller("fay"), "plan", {"plan": plan}))
        # These two stay in flight.
        propose(caller("fay"), "shell", {"line": MARKER}, conversation=MARKER, claimant="a")
        propose(caller("both"), f"{MARKER}_outside", {MARKER: 1}, conversation="c", claimant="a")

    def _do_own_work(self):
        for input in (
            {"to": "acme", "order": "A-1"},
            {"to": "zqmerk-supplies", "order": "A-2"},
        ):
            run(submit(caller("sam"), "help", input))
        run(submit(caller("sam"), "help_many", {}))
        propose(caller("both"), "undeclared", {}, conversation="c")

    def _operate(self):
        fay = caller("fay")
        self.held, batch = self._marked("pay", to=MARKER, order="F"), self._marked("batch")
        # One of its lines is then held with the rest of the team's work, and two wait for that.
        decide(caller("finn"), batch)
        decide(caller("finn"), self.held)
        breakers.trip(fay, "tool", f"{MARKER}_wire", MARKER)
        breakers.trip(fay, "team", f"{MARKER}-team", MARKER)
        run_all()
        schedules.set_paused(fay, f"{MARKER}_parent", True, MARKER)
        for name in ("fay", "olga"):
            api(name).get("/audit/export", q=MARKER, format="csv").getvalue()
        legal_holds.place(SERVER, MARKER, MARKER, tasks=[self.held.pk])
        source = POLICY.replace("then: review}", "then: deny}")
        change_requests.propose_policy(caller("olga"), source, MARKER)
        times = {"since": now(), "expires_at": now() + timedelta(hours=1)}
        JobFailure.objects.create(job="fire", item=MARKER, error=MARKER, count=1, **times)
        self.tasks.filter(workflow=f"{MARKER}_parent").update(waiting_for="code", wake_at=None)
        alerts.watch([alerts.failing_channels_check(lambda: {MARKER: f"{MARKER}-team"})])

    def halt(self):
        """Halt all agents, and ask for the release."""
        kill_switch.trip(caller("fay"), "a drill")
        breakers.reset(caller("fay"), "team", f"{MARKER}-team", MARKER)
        run_all()
        return change_requests.request_release(caller("fay"), "it is over")
