"""What a webhook says of a task, so that an application can match it with its own records."""

from django.core.management import call_command

from agentops import tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.notify import channels
from agentops.notify.models import Notice
from agentops.tasks.submit import submit
from audit.models import Event
from tests.driving import Desk, Shop, begin, decide, run, run_all, start
from tests.engine.chains import in_two_tasks
from tests.notify.receivers import bodies, webhook


def family(child):
    return run_all(begin(lambda run: run.join([run.spawn(child, {})])))


def test_it_has_the_state_the_parent_and_the_metadata(http, clock):
    webhook(http)
    child = workflow(name="child")(lambda run: None)
    flow = workflow(name="flow")(lambda run: run.join([run.spawn(child, {})]))
    parent = run_all(submit(THE_SERVER, flow.name, {}, metadata={"order": "A-1"}))
    failed = run(start(Shop().shop, items="unsold"))
    clock()
    told = [[each["data"][key] for key in ("state", "parent", "metadata")] for each in bodies(http)]
    assert told == [
        ["completed", str(parent.pk), {"order": "A-1"}],
        ["completed", None, {"order": "A-1"}],
        [failed.state, None, {}],
    ]
    assert [each["data"]["is_child"] for each in bodies(http)] == [True, False, False]


def test_a_request_has_them_too(http, clock):
    webhook(http)
    run(submit(THE_SERVER, Desk().pay.name, {}, metadata={"order": "A-1"}))
    clock()
    (request,) = bodies(http)
    assert request["type"] == "approval.requested"
    assert (request["data"]["state"], request["data"]["metadata"]) == ("waiting", {"order": "A-1"})


def test_metadata_that_a_receiver_might_refuse_is_left_out(http, clock):
    webhook(http)
    run(submit(THE_SERVER, Desk().pay.name, {}, metadata={"notes": "x " * 10_000}))
    clock()
    assert bodies(http)[0]["data"]["metadata"] is None


def test_the_metadata_is_redacted(http, clock):
    webhook(http)
    look_up = tool(name="look_up", effect="read", redact=["pin"])(lambda: {"pin": "x9713"})
    flow = workflow(name="flow")(lambda run: look_up())
    metadata = {"order": "A-1", "api_key": "k-hidden", "deep": {"pin": "x1"}, "note": "use x9713"}
    run(submit(THE_SERVER, flow.name, {}, metadata=metadata))
    clock()
    assert bodies(http)[0]["data"]["metadata"] == {
        "order": "A-1",
        "api_key": "[redacted]",
        "deep": {"pin": "[redacted]"},
        "note": "use [redacted]",
    }


def test_a_notice_for_people_stores_no_metadata(http, clock):
    channels.add(THE_SERVER, "chat", f"json://{http.address}")
    run(submit(THE_SERVER, Desk().pay.name, {}, metadata={"order": "A-1"}))
    clock()
    assert "metadata" not in Notice.objects.get().data


def test_a_channel_for_root_tasks_still_hears_of_a_childs_request(cast, web, http, clock, capsys):
    address = f"http://{http.address}"
    call_command("notify", "add", "shop", address, "--webhook", "--root-tasks-only")
    parent = family(Desk().pay)
    decide(cast.reviewer, parent.children.get())
    run_all()
    clock()
    assert [each["type"] for each in bodies(http)] == ["approval.requested", "task.completed"]
    assert bodies(http)[1]["data"]["task"] == str(parent.pk)

    call_command("notify", "list")
    assert "root tasks only" in capsys.readouterr().out
    assert "root tasks only" in web.operator.get("/controls/notifications/").text
    assert Event.objects.get(action="channel.added").body["root_tasks_only"] is True


def test_only_the_last_task_of_a_chain_is_sent_and_it_names_the_first(http, clock):
    webhook(http)
    first = run_all(start(in_two_tasks(lambda run: run.degrade("stale"), lambda run: None)))
    clock()
    (end,) = bodies(http)
    assert end["data"]["task"] == str(first.continued_as_id)
    assert end["data"]["chain"] == str(first.pk)


def test_people_hear_of_a_task_that_continues_only_if_it_is_degraded(smtp, clock):
    channels.add(THE_SERVER, "desk", smtp.url, topics=["tasks"])
    run_all(start(in_two_tasks(name="well")))
    run_all(start(in_two_tasks(lambda run: run.degrade("stale"))))
    clock()
    assert Notice.objects.get().text.endswith(": continued as new, degraded")
