"""An MCP client gets and sends plain JSON, also for an app's tool whose values have tags."""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from agentops import tool
from agentops.tasks.models import Task
from tests.gateway.conftest import content

PDF = {"$python": {"type": "bytes", "value": "JVBERi0xLjcK4uPP0w=="}}


class Customer(BaseModel):
    name: str
    card: str = Field("", exclude=True)


@dataclass
class Ship:
    order: str


@dataclass
class Hold:
    order: str


def test_an_excluded_field_of_a_result_does_not_reach_the_client(agent):
    @tool(effect="read", mcp=True)
    def customer() -> Customer:
        return Customer(name="Ana", card="4111")

    assert agent.call("customer")["structuredContent"] == {"result": {"name": "Ana"}}


def test_a_result_that_only_looks_like_a_tag_reaches_the_client_whole(agent):
    lookalike = {"$python": {"type": "tuple", "value": [1]}}
    tool(name="document", effect="read", mcp=True)(lambda: lookalike)
    assert agent.call("document")["structuredContent"] == {"result": lookalike}


def test_a_call_is_refused_if_it_would_run_without_the_class_in_its_tag(agent):
    @tool(category="internal", mcp=True)
    def handle(action: Ship | Hold) -> str:
        return type(action).__name__

    hold = {"order": "7", "$python": {"type": f"{__name__}.Hold"}}
    assert "plain JSON" in content(agent.send("handle", action=hold))
    assert not Task.objects.exists()


def test_binary_data_can_be_sent_in_its_tag(agent):
    @tool(effect="read", mcp=True)
    def size(data: bytes) -> int:
        return len(data)

    assert agent.call("size", data=PDF)["structuredContent"] == {"result": 13}
