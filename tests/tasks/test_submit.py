"""A submission is one statement, unless it has to commit with something else."""

import pytest
from django.db import transaction

from agentops.db import statements
from agentops.tasks import queue
from agentops.tasks.models import Task
from agentops.tasks.submit import submit
from audit.models import Event
from tests.driving import Shop, event_names, fresh, run, start

pytestmark = pytest.mark.usefixtures("db")

OWN_FIELDS = {"id", "created_at", "wake_at", "sent_at"}


@pytest.fixture
def sent(monkeypatch):
    """For each message, its lane and whether its task had been stored."""
    messages = []

    def send(task_id, lane):
        messages.append((lane, Task.objects.filter(pk=task_id).exists()))

    monkeypatch.setattr(queue, "send", send)
    return messages


def columns(task, without=()):
    names = (field.attname for field in Task._meta.fields)
    return {name: getattr(task, name) for name in names if name not in without}


def test_the_statement_stores_what_a_transaction_does(cast, sent):
    shop, odd = Shop().shop, "nul \0, half \ud800 and 茶"
    options = {"priority": 1, "metadata": {odd: 1.5}, "on_behalf_of": "reviewer"}
    alone = submit(cast.agent, shop.name, {"items": odd}, **options)
    with transaction.atomic():
        inside = submit(cast.agent, shop.name, {"items": odd}, **options)
    assert columns(alone) == columns(fresh(alone))
    assert columns(fresh(alone), OWN_FIELDS) == columns(fresh(inside), OWN_FIELDS)
    assert alone.wake_at == alone.sent_at == alone.created_at
    events = Event.objects.values_list("action", "actor", "body", "retention")
    assert events.get(task=alone.pk) == events.get(task=inside.pk)
    assert sent == [(queue.Lane.HIGH, True)] * 2


def test_a_submission_is_undone_with_its_callers_transaction(sent):
    with transaction.atomic():
        task = start(Shop().shop, items="tea")
        transaction.set_rollback(True)
    assert not Task.objects.exists()
    assert event_names(task) == []
    assert sent == []


def test_a_statement_that_is_sent_twice_submits_once(cast, monkeypatch):
    shop, run_statement = Shop(), statements.run

    def twice(statement, document):
        run_statement(statement, document)
        return run_statement(statement, document)

    with monkeypatch.context() as patch:
        patch.setattr(statements, "run", twice)
        task = submit(cast.agent, shop.shop.name, {"items": "tea"}, idempotency_key="once")
    assert columns(task) == columns(fresh(task))
    assert event_names(task) == ["task.submitted"]
    assert run(task).state == "completed"
