"""Batches in the API, in plans, in notices, in commands and in users' own tests."""

import csv
import io
from dataclasses import dataclass

import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command

from agentops import File, Money, tool
from agentops.accounts import tokens
from agentops.accounts.callers import THE_SERVER
from agentops.notify import channels, notices
from agentops.notify.models import Notice
from agentops.tasks.submit import submit
from audit import sealing
from audit.models import Event
from tests.api_client import Api
from tests.batches.payables import BY_LINE, gbp, lines_of
from tests.driving import begin, pending, run, run_all, set_policy
from tests.pages import open_request


def api_of(caller):
    return Api(tokens.create(THE_SERVER, caller.user))


def test_the_api_lists_one_approval_and_pages_through_its_lines(payables, cast):
    task = payables.start(lines_of("10.50", 20, -3), by=cast.agent)
    api = api_of(cast.reviewer)
    (approval,) = api.get("/approvals", task=task.pk).json()["items"]
    assert approval["kind"] == "batch"
    assert approval["args"]["totals"] == ["27.50 GBP"]
    path = f"/approvals/{approval['id']}"

    first = api.get(f"{path}/lines", limit=2).json()
    (last,) = api.get(f"{path}/lines", cursor=first["next"]).json()["items"]
    assert [line["line"] for line in first["items"]] == [1, 2]
    assert first["items"][0]["amount"] == {"amount": "10.50", "currency": "GBP"}
    assert "The amount is negative." in last["reasons"]
    assert last["exceptions"] == ["credit_note", "new_payee"]
    assert api_of(cast.agent).get(f"{path}/lines").json()["items"][2]["exceptions"] == []

    body = {"decision": "approve", "digest": approval["digest"], "drop": [3]}
    assert api.post(f"{path}/decisions", body).json()["votes"] == ["reviewer"]
    assert api.post(f"{path}/decisions", body).status_code == 409
    run_all()
    done, dropped = api.get(path).json()["progress"]
    assert done == {"standing": "succeeded", "label": "Done", "count": 2, "amounts": ["30.50 GBP"]}
    assert dropped["count"] == 1
    assert len(api.get("/tasks").json()["items"]) == 1
    assert {each["line"] for each in api.get("/tasks", parent=task.pk).json()["items"]} == {1, 2}


@pytest.mark.parametrize(
    "more",
    [{"drop": [0]}, {"drop": [True]}, {"drop": [2]}, {"decision": "reject", "drop": [1]}],
)
def test_a_bad_drop_decides_nothing(payables, cast, more):
    payables.start(lines_of(1))
    body = {"decision": "approve", "digest": payables.approval.digest, "comment": "x"} | more
    answer = api_of(cast.reviewer).post(f"/approvals/{payables.approval.pk}/decisions", body)
    assert answer.status_code == 422
    assert payables.statuses() == ["pending"]


def test_its_submitter_can_stop_it(payables, cast):
    payables.start(lines_of(1), by=cast.agent)
    answer = api_of(cast.agent).post(f"/approvals/{payables.approval.pk}/stop", {"reason": "oops"})
    assert answer.json()["status"] == "withdrawn"


def test_each_payment_in_the_effects_export_names_its_checkers(payables, finance, treasury, cast):
    set_policy(BY_LINE)
    payables.start(lines_of(10, 5000))
    payables.decide(finance)
    payables.decide(treasury)
    sealing.seal()
    text = (
        api_of(cast.auditor).get("/audit/export", format="effects").getvalue().decode("utf-8-sig")
    )
    rows = {row["amount"]: row["checkers"] for row in csv.DictReader(io.StringIO(text))}
    assert rows == {"10": "fay", "5000": "fay, tom"}


def test_each_group_gets_one_notice_and_no_line_gets_any(payables, finance, treasury, http):
    set_policy(BY_LINE)
    hook = {"url": f"http://{http.address}", "is_webhook": True}
    for group in ("finance", "treasury"):
        channels.add(THE_SERVER, group, group=group, **hook)
    payables.start(lines_of(10, 20, 5000))
    payables.decide(finance)
    payables.decide(treasury)
    notices.queue(list(Event.objects.all()))
    for group, request in (("finance", "requested"), ("treasury", "voted")):
        sent = Notice.objects.filter(channel__name=group).order_by("created_at")
        assert [each.action for each in sent] == [f"approval.{request}", "task.completed"]
        assert sent[0].text == "A batch to review: December: 3 lines, 5,030 GBP"


def test_the_command_shows_and_stops_it(payables, capsys):
    task = payables.start(lines_of(1, 2))
    call_command("task", "show", str(task.pk))
    assert "Batch: December. To decide: 2 lines, 3 GBP." in capsys.readouterr().out
    call_command("task", "stop-batch", str(task.pk))
    assert run_all(task).result == ["dropped"] * 2


def test_a_users_test_can_decide_one(engine, payables):
    engine.apply_policy(BY_LINE + "    undo_window: 5m\n")
    payables.lines = lines_of(10, 5000, 20)
    task = engine.run(payables.month_end)
    assert task.warnings == ["Large amount: 1 line.", "New payee: 3 lines."]
    task.approve(drop=[3])
    assert [line.status for line in task.lines] == ["succeeded", "approved", "dropped"]
    engine.advance(300)
    assert task.result == ["succeeded", "succeeded", "dropped"]
    assert [call.amount for call in task.calls] == [gbp(10), gbp(5000)]


@dataclass
class Invoice:
    account: str
    total: Money
    scan: File


PLAN = """
steps:
  - {id: due, tool: list_due}
  - id: pay
    tool: transfer
    batch: {over: $due, title: "Run of ${input.month}", evidence: $item.scan}
    args: {to: $item.account, amount: $item.total, reference: "${input.month}-${item.account}"}
result: $pay[1].result
"""


@pytest.fixture
def _due(payables):
    @tool(effect="read")
    def list_due() -> list[Invoice]:
        return [Invoice(name, gbp(5), File(f"{name}.pdf", name.encode())) for name in "ab"]


@pytest.mark.usefixtures("_due")
def test_a_plan_can_have_a_batch_step(payables, cast, web):
    payables.task = run(submit(cast.agent, "plan", {"plan": PLAN, "input": {"month": "May"}}))
    assert payables.approval.summary == "Run of May: 2 lines, 10 GBP"
    assert payables.line(1).evidence[0]["name"] == "a.pdf"
    assert payables.decide(cast.reviewer).result == "receipt-May-b"
    assert web.reviewer.get(f"/tasks/{payables.line(1).task_id}/").status_code == 200


@pytest.mark.usefixtures("_due")
@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [
        ("$item.total", "$item.totl", "item has no 'totl'"),
        ("over: $due", "over: $input.month", "input.month is not a list"),
        ("over: $due", "over: due", "give a list, or a reference"),
        ("$pay[1].result", "$pay[1].receipt", "has no 'receipt'"),
        ("$pay[1].result", "$item", "there is no step 'item'"),
    ],
)
def test_a_mistake_in_a_batch_step_is_found_before_it_runs(cast, right, wrong, error):
    given = {"plan": PLAN.replace(right, wrong), "input": {"month": "May"}}
    with pytest.raises(ValidationError, match=error):
        submit(cast.agent, "plan", given)


def test_a_plan_names_every_line_that_does_not_fit(payables, cast):
    plan = "steps: [{tool: transfer, batch: {over: $input.rows}, "
    plan += "args: {to: $item.to, amount: $item.sum, reference: r}}]"
    rows = [{"to": "a", "sum": "5 GBP"}, {"sum": "5 GBP"}, {"to": "c", "sum": "five"}]
    task = run(submit(cast.agent, "plan", {"plan": plan, "input": {"rows": rows}}))
    assert "Line 2: there is no item.to. Line 3: transfer: argument 'amount'" in task.error


def test_the_evidence_of_a_single_call_is_shown_bound_and_recorded(payables, cast, web):
    scan = File("scan.png", b"not really a picture")

    def flow(run):
        with run.because("it is due", evidence=[scan]):
            payables.transfer(**lines_of(1)[0])

    task = run(begin(flow))
    assert open_request(web.reviewer, task).has("#request img[alt*='scan.png']")
    approval = api_of(cast.reviewer).get(f"/approvals/{pending(task).pk}").json()
    assert approval["evidence"][0]["sha256"] == scan.sha256
    assert pending(task).step_subject.evidence == approval["evidence"]
    assert Event.objects.get(action="approval.requested").body["evidence"] == approval["evidence"]
