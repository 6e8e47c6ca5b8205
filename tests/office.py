from collections import defaultdict

from agentops import agent, tool
from agentops.accounts.callers import THE_SERVER
from agentops.tasks.submit import submit
from tests.driving import Desk
from tests.provider import Say

MODEL = "openai-chat:gpt-4o"
DIALECTS = [MODEL, "openai:gpt-4o", "anthropic:claude-haiku-4-5"]


def call(tool, text="", id="call_1", **args):
    return Say(text, [(id, tool, args)])


def pay(to="acme", amount="90", **more):
    return call("transfer", to=to, amount={"amount": amount, "currency": "USD"}, **more)


class Office(Desk):
    """An agent with a read and a reviewed payment, and the provider of its models."""

    def __init__(self, provider):
        super().__init__()
        self.heard = provider.heard
        # By the name of a model: what it answers before it follows the script.
        self.troubles = defaultdict(list)
        self.replies = []
        provider.answer = self._answer

        @tool(effect="read")
        def balance(account: str = "main", days: int = 1) -> int:
            """What an account holds.

            Args:
                account: Its short name.
            """
            return 500

        self.balance = balance

    def hire(self, model=MODEL, **options):
        options = {"instructions": "Pay bills.", "tools": [self.balance, self.transfer]} | options
        self.agent = agent("clerk", model=model, **options)

    def start(self, *replies, by=THE_SERVER, metadata=None, **options):
        self.hire(**options)
        self.replies = [Say(each) if isinstance(each, str) else each for each in replies]
        return submit(by, "clerk", {"prompt": "Pay Acme"}, metadata=metadata)

    def _answer(self, heard):
        troubles = self.troubles[heard.body["model"]]
        answer = troubles.pop(0) if troubles else self.replies[heard.turn]
        return answer() if callable(answer) else answer
