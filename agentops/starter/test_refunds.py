"""The `engine` fixture comes with AgentOps. It starts a database of its own."""

from pathlib import Path

import pytest
from refunds import refund, refund_order, send_email

from agentops import Transient


@pytest.fixture(autouse=True)
def _policy(engine):
    engine.apply_policy(Path(__file__).with_name("policy.yaml"))


def test_a_refund_waits_for_a_reviewer(engine):
    refunds = engine.fake(refund, returns="refund-1")
    task = engine.run(refund_order, number="A-100")
    assert (task.waiting_for, refunds) == ("approval", [])
    task.approve()
    assert task.result == "refund-1"
    assert [call["order"] for call in refunds] == ["A-100"]


def test_the_refund_stands_when_email_is_down(engine):
    engine.fake(send_email, raises=Transient("the mail server is down"))
    task = engine.run(refund_order, number="A-100")
    task.approve()
    engine.advance(60)
    assert task.state == "completed"
    assert "tell the customer" in task.degraded[0]


def test_cancelling_withdraws_the_refund(engine):
    engine.fake(send_email, raises=Transient("the mail server is down"))
    task = engine.run(refund_order, number="A-100")
    task.approve()
    task.cancel()
    assert [each["tool"] for each in task.report["undone"]] == ["refund"]
