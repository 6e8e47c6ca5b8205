"""The API shows stored values in their plain shape, and takes no data that looks like a tag."""

from datetime import datetime

import pytest
from pydantic import BaseModel, Field

from agentops import Run, tool, workflow
from tests.api.conftest import detail
from tests.driving import run, start, start_calling
from tests.sdk.values.test_exact_values import BEFORE_SUMMER

LOOKALIKE = {"mode": "delete", "$python": {"type": "dict", "$hidden": {"mode": "safe"}}}


@pytest.fixture(autouse=True)
def next_slot(_own_registry):
    @workflow
    def next_slot(run: Run, options: dict | None = None) -> datetime:
        return BEFORE_SUMMER

    return next_slot


def test_a_time_with_a_zone_is_shown_as_text(api, next_slot):
    task = run(start(next_slot))
    assert api.operator.get(f"/tasks/{task.pk}").json()["result"] == "2026-03-28T09:00:00Z"


def test_a_task_is_refused_if_its_data_looks_like_a_tag(api):
    response = api.agent.post("/tasks", {"workflow": "next_slot", "input": {"options": LOOKALIKE}})
    assert "'$python' is reserved" in detail(response, 422)


def test_an_outside_call_is_refused_if_its_data_looks_like_a_tag(api):
    response = api.agent.post("/calls", {"tool": "sweep", "args": {"options": LOOKALIKE}})
    assert "'$python' is reserved" in detail(response, 422)


class Login(BaseModel):
    name: str
    session: str = Field("", exclude=True)


def test_a_steps_output_leaves_out_an_excluded_field(api):
    @tool(effect="read")
    def sign_in() -> Login:
        return Login(name="ana", session="hush")

    task = run(start_calling(sign_in))
    assert api.auditor.get(f"/tasks/{task.pk}/steps").json()["items"][0]["output"] == {
        "name": "ana"
    }
