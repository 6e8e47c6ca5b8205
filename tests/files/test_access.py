"""Knowing a file's digest gives no access to it."""

import pytest
from django.core.exceptions import ValidationError

from agentops import File, FileUnavailable, Run, tool, workflow
from agentops.exceptions import NotFound
from agentops.tasks import sent_events
from agentops.tasks.files import access
from agentops.tasks.models import Task
from agentops.tasks.submit import submit
from tests.driving import run, run_all, set_policy, start
from tests.files.samples import INVOICE, upload
from tests.teams.company import PEOPLE, add_user, caller

TEAMS = """
teams:
  payables: {groups: [finance], workflows: ["pay*"]}
  support: {groups: [helpdesk], workflows: ["help*"]}
oversee: [audit]
"""


@pytest.fixture(autouse=True)
def flows(db):
    """Each team, and no team, has a workflow that takes a file and one that is told its JSON."""

    def take(run: Run, document: File) -> int:
        return len(document.read())

    def guess(run: Run, name: str, sha256: str, size: int) -> str:
        named = {"name": name, "media_type": "text/plain", "size": size, "sha256": sha256}
        try:
            return File.from_json(named).read().decode()
        except FileUnavailable as error:
            return str(error)

    for name, (roles, groups) in PEOPLE.items():
        add_user(name, *groups, roles=roles)
    set_policy(TEAMS)
    for owner in ("pay", "help", "shared"):
        workflow(name=f"{owner}_take")(take)
        workflow(name=f"{owner}_guess")(guess)


def give(name, flow, document):
    return run(submit(caller(name), flow, {"document": document}))


def guess(name, flow):
    input = {"name": "x", "sha256": INVOICE.sha256, "size": INVOICE.size}
    return run(submit(caller(name), flow, input)).result


def who_sees_it():
    return {name for name in PEOPLE if access.visible(caller(name), [INVOICE.sha256])}


def test_an_upload_is_its_uploaders_alone_until_a_task_has_it():
    uploaded = upload(caller("pay-bot"), INVOICE)
    assert who_sees_it() == {"pay-bot"}
    assert guess("fay", "pay_guess") == "there is no file x that this task may read"

    assert give("pay-bot", "pay_take", uploaded).result == INVOICE.size
    assert who_sees_it() == {"pay-bot", "fay", "olga"}
    assert guess("fay", "pay_guess") == INVOICE.read().decode()
    assert give("fay", "pay_take", uploaded).result == INVOICE.size


def test_another_teams_file_is_like_one_that_does_not_exist():
    def refusals():
        with pytest.raises(ValidationError) as submitting:
            give("sam", "help_take", INVOICE.describe())
        with pytest.raises(NotFound) as finding:
            access.find(caller("sam"), INVOICE.sha256)
        reading = [guess("sam", "help_guess"), guess("sam", "shared_guess")]
        return submitting.value.messages, str(finding.value), reading

    unknown = refusals()
    give("fay", "pay_take", upload(caller("fay"), INVOICE))
    assert refusals() == unknown
    assert not Task.objects.filter(workflow="help_take").exists()


def test_a_task_that_names_another_teams_file_gives_nobody_access():
    give("fay", "pay_take", upload(caller("fay"), INVOICE))
    fetch = tool(name="fetch", effect="read")(lambda: INVOICE.describe())
    naming = run(start(workflow(name="help_name")(lambda run: fetch()), caller("sam")))
    assert naming.result == INVOICE.describe()
    assert who_sees_it() == {"fay", "olga"}


def test_whoever_has_the_same_content_may_use_it():
    give("fay", "pay_take", upload(caller("fay"), INVOICE))
    assert give("sam", "help_take", upload(caller("sam"), INVOICE)).result == INVOICE.size


def test_every_team_reads_a_file_of_no_team_but_an_agent_sees_only_its_own():
    give("fay", "shared_take", upload(caller("fay"), INVOICE))
    assert guess("sam", "help_guess") == INVOICE.read().decode()
    assert who_sees_it() == {"fay", "sam", "olga"}


def test_a_size_that_is_not_true_is_refused():
    with pytest.raises(ValidationError, match="no file 'invoice\\.pdf' with this SHA-256 and size"):
        give("fay", "pay_take", upload(caller("fay"), INVOICE) | {"size": 1})


def test_an_event_brings_only_a_file_that_its_sender_may_see():
    @workflow
    def help_wait(run: Run) -> int:
        return len(File.from_json(run.wait_for("scan")).read())

    task = run(start(help_wait, caller("sam")))
    with pytest.raises(ValidationError, match="There is no file"):
        sent_events.send(caller("sam"), task.pk, "scan", upload(caller("fay"), INVOICE))
    sent_events.send(caller("sam"), task.pk, "scan", upload(caller("sam"), INVOICE))
    assert run_all(task).result == INVOICE.size
