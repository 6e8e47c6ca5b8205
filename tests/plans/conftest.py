from textwrap import dedent

import pytest
from pydantic import BaseModel

from agentops import Money, Permanent, plan, tool
from tests.driving import Desk, Shop, start


class Invoice(BaseModel):
    number: str
    account: str
    total: Money
    lines: list[str]


class Tools(Desk):
    def __init__(self):
        super().__init__()
        self.shop, self.polls = Shop(), []

        @tool(effect="read")
        def fetch_invoice(number: str) -> Invoice:
            if number == "lost":
                raise Permanent("no such invoice")
            return Invoice(number=number, account="acme", total=Money("90", "USD"), lines=["tea"])

        @tool(effect="read")
        def poll() -> dict[str, int]:
            self.polls.append(len(self.polls) + 1)
            return {"count": len(self.polls)}

        tool(name="echo", effect="read", loop_allowed=True)(lambda value: value)


@pytest.fixture
def tools():
    return Tools()


def start_plan(source, **input):
    return start(
        plan, plan=dedent(source).lstrip() if isinstance(source, str) else source, input=input
    )
