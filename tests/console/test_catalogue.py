from datetime import timedelta

from django.core.management import call_command

from agentops import tool, workflow
from agentops.tasks.models import Attempt
from audit import sealing
from tests.driving import beating, begin, run


def test_p95_stands_beside_the_timeout(web, capsys):
    look_up = tool(name="look_up", effect="read", timeout=20)(lambda n: n)
    tool(name="unused", effect="read")(lambda: None)
    run(begin(lambda run: [look_up(n) for n in range(20)]))
    for number, attempt in enumerate(Attempt.objects.all(), 1):
        Attempt.objects.filter(pk=attempt.pk).update(duration=timedelta(seconds=number))

    page = web.auditor.get("/catalogue/")
    measured = {each.name: (each.p95, each.timeout) for each in page.context["tools"]}
    assert measured == {"look_up": (19, 20), "unused": (None, 30)}
    assert "Near its timeout" in page.text
    assert "no data" in page.text
    sealing.seal()
    beating()
    call_command("doctor")
    assert "look_up takes 19.0 s at p95, of 20 s." in capsys.readouterr().out


def test_an_operator_pauses_a_schedule(web):
    workflow(name="brief", schedule="0 7 * * *")(lambda run: None)
    url, form = "/catalogue/schedules/brief/", {"action": "pause"}
    assert url not in web.reviewer.get("/catalogue/").text
    assert web.reviewer.post(url, form).status_code == 403
    assert web.operator.get(url, form).status_code == 405
    assert "Paused by operator" in web.operator.post(url, form, follow=True).text
    assert "Paused by" not in web.operator.post(url, {"action": "resume"}, follow=True).text
