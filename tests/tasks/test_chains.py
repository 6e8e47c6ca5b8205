"""What people and programs are shown of a task that has continued as new."""

import pytest
from django.core.management import call_command
from django.urls import reverse

from agentops.commands.management.commands import submit as submit_command
from agentops.tasks.models import Task
from agentops.web.event_sentences import sentence
from audit import evidence, sealing
from audit.models import Event
from tests.audit.conftest import verified
from tests.driving import begin, run_all, start
from tests.engine.chains import in_two_tasks, latest, mailbox, send

pytestmark = pytest.mark.usefixtures("db")


@pytest.fixture
def chain(cast):
    """Three tasks, of which the last waits for a letter."""
    first = start(mailbox(), cast.agent)
    send(first, "a", "b")
    run_all()
    return list(Task.objects.order_by("chain_number"))


def test_the_api_links_both_ways_and_follows_if_asked(api, chain):
    first, second, third = (str(task.pk) for task in chain)
    shown = api.agent.get(f"/tasks/{second}").json()
    assert (shown["continues"], shown["continued_as"], shown["chain"]) == (first, third, first)
    assert (shown["state"], shown["result"]) == ("completed", None)
    assert api.agent.get(f"/tasks/{first}", follow="true").json()["id"] == third


@pytest.mark.parametrize("path", ["events/other", "pause", "resume", "cancel"])
def test_an_action_answers_with_the_task_that_it_has_reached(api, chain, path):
    answer = api.operator.post(f"/tasks/{chain[0].pk}/{path}", {})
    assert answer.json()["id"] == str(chain[-1].pk)


def test_a_stream_ends_with_the_next_id(api, chain):
    end = api.agent.get(f"/tasks/{chain[0].pk}/stream").text.split("event: end")[1]
    assert f'"continued_as": "{chain[1].pk}"' in end


def test_the_pages_link_to_each_other(web, chain):
    first, second, third = (web.operator.get(f"/tasks/{task.pk}/").text for task in chain)
    assert f'id="continued-as" href="/tasks/{chain[1].pk}/"' in first
    assert f'The latest task is <a href="/tasks/{chain[2].pk}/"' in first
    assert "Cancel this task" not in first
    assert f'This task continues <a href="/tasks/{chain[0].pk}/"' in second
    assert "What they did remains in effect" in third


def test_the_list_does_not_call_them_completed(web, chain):
    rows = web.operator.get("/tasks/").text.split("<tbody>")[1]
    assert rows.count("Continued as") == 2
    assert "Completed" not in rows


def test_a_button_on_an_old_page_acts_on_the_latest_task_and_shows_it(web, chain):
    answer = web.operator.post(reverse("act", args=[chain[0].pk]), {"action": "cancel"})
    assert answer.url == f"/tasks/{chain[2].pk}/"
    assert latest(run_all(chain[0])).state == "cancelled"


def test_a_selection_from_an_old_list_is_about_the_latest_task(web, chain):
    page = web.operator.get(reverse("act-on-many"), {"action": "pause", "task": chain[0].pk})
    assert f'value="{chain[2].pk}"' in page.text


def test_the_commands_name_the_latest_task(chain, capsys):
    call_command("task", "show", str(chain[1].pk))
    shown = capsys.readouterr().out
    assert f"Continues: {chain[0].pk}" in shown
    assert f"The latest task of its chain: {chain[2].pk}, waiting" in shown
    assert "Result" not in shown
    call_command("task", "pause", str(chain[0].pk))
    assert f"{chain[2]} is paused" in capsys.readouterr().out


def test_submit_waits_for_the_end_of_the_chain(monkeypatch, capsys):
    monkeypatch.setattr(submit_command, "find_running", lambda *_: True)
    monkeypatch.setattr(submit_command, "time", type("Time", (), {"sleep": lambda _: run_all()}))
    call_command("submit", in_two_tasks(second=lambda run: "all done").name, "--wait")
    said = capsys.readouterr().out
    assert f"Continued as {Task.objects.get(chain_number=2).pk}" in said
    assert said.endswith('Completed: "all done"\n')


def test_a_test_follows_the_chain(engine):
    task = engine.run(mailbox())
    task.send("letter", "a")
    task.send("letter", "b")
    assert task.continued_as.input == {"letters": ("a",)}
    task.send("letter")
    assert task.latest.result == ("a", "b")
    assert task.latest.continued_as is None
    with pytest.raises(pytest.fail.Exception, match="has continued as new"):
        _ = task.result


def test_the_trail_says_so_in_both_tasks(chain):
    old, new = (str(task.pk)[:8] for task in chain[:2])
    continued = Event.objects.get(task=chain[0].pk, action="task.continued")
    assert sentence(continued) == f"The task continued as a new task, {new}"
    assert continued.body["events"] == 1
    began = Event.objects.get(task=chain[1].pk, action="task.submitted")
    assert sentence(began) == f"The task began, to continue the task {old}: Collect"


def test_each_task_has_whole_evidence_that_names_its_neighbours(chain):
    sealing.seal()
    found = evidence.gather(chain[1].pk)
    assert (found.verdict, found.task_ids) == ("complete", [chain[1].pk])
    assert f"{chain[0].pk}, {chain[2].pk}" in found.limits[0]
    assert verified().findings == []


def test_a_parents_evidence_has_the_whole_chain_of_its_child():
    flow = in_two_tasks(second=lambda run: None, name="child")
    parent = run_all(begin(lambda run: run.join([run.spawn(flow)])))
    sealing.seal()
    found = evidence.gather(parent.pk)
    assert (found.verdict, len(found.task_ids), found.limits) == ("complete", 3, [])
