"""Two teams with a workflow and a tool each, a tool that they share, and their people."""

from django.test import Client

from agentops import Money, Run, tool, workflow
from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER, Caller
from agentops.accounts.models import Role
from audit.actors import Actor
from tests.api_client import Api
from tests.driving import Desk, run, set_policy, start

TEAMS = """
teams:
  payables: {groups: [finance, treasury], workflows: ["pay*"], tools: [transfer]}
  support: {groups: [helpdesk], workflows: [answer], tools: [reply]}
oversee: [audit]
"""
EVERY_ROLE = Role.values
PEOPLE = {
    "pay-bot": (["agent"], ["finance"]),
    "help-bot": (["agent"], ["helpdesk"]),
    "fay": (EVERY_ROLE, ["finance"]),
    "sam": (EVERY_ROLE, ["helpdesk"]),
    "olga": (EVERY_ROLE, ["audit"]),
}


def caller(name):
    """A caller for one request, since a caller remembers its teams."""
    return Caller(Actor(name, "api"), users.find(name))


def add_user(name, *groups, roles=("reviewer",)):
    return users.add(THE_SERVER, name, roles, groups=groups)


def api(name):
    return Api(tokens.create(THE_SERVER, users.find(name)))


def browser(name):
    client = Client()
    client.force_login(users.find(name))
    return client


class Company(Desk):
    def __init__(self):
        super().__init__(mcp=True)
        self.refunded = []

        @tool(mcp=True, summary="Reply {text}")
        def reply(text: str) -> None: ...

        @tool(mcp=True, amount="amount", unique="order", category="internal")
        def refund(order: str, amount: Money) -> str:
            self.refunded.append(order)
            return f"refund-{len(self.refunded)}"

        @workflow
        def answer(run: Run) -> None:
            reply("hello")

        self.reply, self.refund, self.answer = reply, refund, answer
        for name, (roles, groups) in PEOPLE.items():
            add_user(name, *groups, roles=roles)
        set_policy(TEAMS)

    def payment(self, by="pay-bot", **input):
        """A task of payables that waits for its approval."""
        return run(start(self.pay, caller(by), **input))
