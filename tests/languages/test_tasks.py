"""The pages of tasks in Chinese, and what is stored for them."""

import pytest
from django.db import connection
from django.utils import translation

from agentops import Permanent, Rejected, Retry, StepFailed, tool, workflow
from agentops.tasks import rerun
from agentops.tasks.errors import ErrorText
from approvals.models import Approval
from audit import messages
from audit.models import Event
from audit.text_or_message import MARK, from_column, to_column
from tests.driving import (
    Desk,
    Shop,
    begin,
    decide,
    fresh,
    raising,
    run,
    run_through_timers,
    start,
    usd,
)
from tests.pages import open_page, open_task


@pytest.fixture
def operator(web):
    web.operator.defaults["HTTP_ACCEPT_LANGUAGE"] = "zh-CN"
    return web.operator


def column(table, name):
    with connection.cursor() as cursor:
        return [row[0] for row in cursor.execute(f"SELECT {name} FROM {table}").fetchall()]


def test_a_rejection_is_in_chinese_on_the_page_and_in_english_everywhere_else(cast, api, operator):
    desk, caught = Desk(), []

    def pay(run):
        try:
            desk.transfer("acme", usd(90))
        except Rejected as error:
            caught.append(str(error))
            raise

    task = run(begin(pay))
    assert "正在等待审批。" in open_page(operator, "/tasks/").words(".cause")
    decide(cast.reviewer, task, "reject", comment="Not <b>ours")
    page = open_task(operator, run(task))

    assert "transfer：已拒绝：reviewer 的意见：Not <b>ours" in page.words("#standing")
    assert "未发生 Pay 90 USD to acme 未获批准。reviewer 的意见" in page.words("#calls")
    english = "transfer: Rejected: reviewer said: Not <b>ours"
    assert caught == [english]
    assert api.operator.get(f"/tasks/{task.pk}").json()["error"] == english
    body = Event.objects.get(action="task.failed").body
    assert body["error"] == english
    assert messages.from_json(body["error_message"]) == english


def test_a_pause_is_stored_the_same_in_both_languages(web, operator):
    first = run(begin(lambda run: run.sleep(90), name="first"))
    second = run(begin(lambda run: run.sleep(90), name="second"))
    page = open_task(operator, first).send(form="#do-pause", action="pause", reason="a look")
    assert "已由 operator 暂停：a look" in page.words("#standing")
    assert "等待 1.5 分钟" in page.words(".step")

    del operator.defaults["HTTP_ACCEPT_LANGUAGE"]
    open_task(operator, second).send(form="#do-pause", action="pause", reason="a look")
    assert len(set(column("tasks_task", "pause"))) == 1
    assert fresh(first).pause == "Paused by operator: a look"


def test_a_cancel_says_what_stays_and_what_is_undone(operator):
    shop = Shop()
    task = run(begin(lambda run: [shop.buy("a"), run.commit(), shop.buy("b"), run.sleep(60)]))
    bulk = open_page(operator, f"/tasks/act/?action=cancel&task={task.pk}")
    assert bulk.words("h1") == "取消 1 个任务？"
    assert "任务已越过不可回退的提交点。" in bulk.words("[data-forecast=stays]")

    dialog = open_task(operator, task)
    page = dialog.send(form="#do-cancel", action="cancel")
    assert page.words("main > [role=status]") == "正在取消。以下调用仍然有效：Buy a。"
    page = open_task(operator, run(task))
    assert "已由 operator 取消。" in page.words("#standing")
    assert "冲正：Buy b" in page.words(".step")
    assert "已冲正：1 次调用" in page.words(".totals")
    assert "任务已经结束，状态为“已取消”。" in dialog.send(form="#do-pause", action="pause").words()


def test_a_dry_run_gives_the_reasons_for_a_review_in_chinese(cast, operator):
    task = run(start(Desk(sensitive=True).pay))
    dry_run = run(rerun.rerun(cast.operator, task.pk, "", rerun.Changes(1, dry_run=True)))
    page = open_task(operator, dry_run)
    assert "策略会将此调用送交复核：此类调用属于敏感操作" in page.words(".step")
    assert "试运行在第 1 步结束" in page.words("#standing")
    assert "Calls of this kind are sensitive" in dry_run.steps.get().note


def test_a_refused_rerun_names_the_step_in_chinese(operator):
    task = run(start(Shop().shop, items="a"))
    page = open_page(operator, open_task(operator, task).link(".step-links a"))
    assert "第 1 步（buy）已经完成，重新运行可能会重复执行它。" in page.words("#no-rerun")


def test_a_mistake_in_a_plan_is_explained_in_chinese(operator):
    Shop()
    page = open_page(operator, open_page(operator, "/tasks/new/").link(".spread .button"))
    assert "第 2 行：buy 缺少参数 'item'。" in page.send(plan="steps:\n  - tool: buy").words()


def test_a_tools_error_stays_as_written_even_if_it_imitates_ours(operator):
    imitation = to_column(ErrorText.NOBODY_DECIDED())
    task = run(start(Desk(raising(Permanent(imitation)), category="internal").pay))
    assert task.steps.get().error == f"Permanent: {imitation}"
    assert "Nobody decided it in time" in open_task(operator, task).words("#calls")
    assert "截止前无人审批" not in open_task(operator, task).words()


def test_a_failure_that_a_workflow_has_reworded_keeps_its_new_words(db):
    @tool(effect="read", retry=Retry(attempts=1))
    def look() -> None:
        raise Permanent("gone")

    def reword(run):
        try:
            look()
        except StepFailed as error:
            error.args = ("Nothing to look at",)
            raise

    assert run(begin(reword)).error == "Nothing to look at"


def test_an_error_with_a_secret_in_it_has_no_code_in_the_trail(cast):
    desk = Desk()

    @tool(effect="read")
    def sign_in() -> dict[str, str]:
        return {"password": "correct-horse"}

    task = run(begin(lambda run: [sign_in(), desk.transfer("acme", usd(90))]))
    decide(cast.reviewer, task, "reject", comment="correct-horse has leaked")
    run(task)
    body = Event.objects.get(action="task.failed").body
    assert "correct-horse" not in body["error"]
    assert "error_message" not in body


def test_a_stored_error_keeps_its_english_when_its_template_is_reworded():
    stored = to_column(ErrorText.NOBODY_DECIDED()).replace("nobody decided", "none judged")
    error = from_column(stored)
    assert error == "none judged it in time"
    assert ErrorText.NOBODY_DECIDED.made(error)
    assert messages.from_json(messages.to_json(error)) == error


def test_an_error_whose_code_is_unknown_reads_as_its_english():
    assert (
        from_column(f'It broke.{MARK}{{"code": "not_yet_written", "values": {{}}}}') == "It broke."
    )


@pytest.mark.parametrize("after", ["tail", "[1]", "{}", '{"code": "x", "values": []}'])
def test_a_released_row_that_has_the_mark_reads_as_it_was_stored(after):
    assert from_column(f"It broke.{MARK}{after}") == f"It broke.{MARK}{after}"


def test_a_search_of_requests_does_not_look_in_a_summarys_code(web):
    run(start(Desk().pay))
    Approval.objects.update(summary=ErrorText.NOBODY_DECIDED())
    assert "nobody decided" in open_page(web.reviewer, "/approvals/?q=decided+time").words()
    assert "nobody decided" not in open_page(web.reviewer, "/approvals/?q=values").words()


def test_a_workflow_gets_a_childs_error_as_plain_text(db):
    sleeper, errors = workflow(name="sleeper")(lambda run: run.sleep(600)), []

    def parent(run):
        child = run.spawn(sleeper)
        run.join([child], at_least=0, timeout=30)
        errors.append(child.error)

    run_through_timers(begin(parent))
    assert [type(error) for error in errors] == [str]


def test_a_skipped_block_gives_its_cause_in_the_readers_language(db):
    sleeper = workflow(name="sleeper")(lambda run: run.sleep(600))

    def parent(run):
        with run.optional("extras"):
            run.join([run.spawn(sleeper)], timeout=30)

    note = run_through_timers(begin(parent)).degraded[-1]
    assert note.startswith("extras: run.join: 0 of 1")
    with translation.override("zh-hans"):
        assert messages.translated(note).startswith("extras：")
        assert "0 of 1" not in messages.translated(note)
