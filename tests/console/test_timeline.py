"""The steps on a task's page."""

from agentops import tool
from tests.driving import begin, run, run_through_timers
from tests.pages import open_task


def test_long_polling_is_folded(web):
    poll = tool(name="poll", effect="read")(lambda: None)
    task = run_through_timers(begin(lambda run: [(poll(), run.sleep(600)) for _ in range(6)]))
    page = open_task(web.auditor, task)
    assert "8 more steps of looking and waiting, over 30 min" in page.words()


def test_a_step_that_does_not_exist_has_no_page(web):
    task = run(begin(lambda run: run.note("the only step")))
    assert web.auditor.get(f"/tasks/{task.pk}/steps/1/").status_code == 200
    assert web.auditor.get(f"/tasks/{task.pk}/steps/2/").status_code == 404
