"""A compiled query gives what its queryset would."""

import pytest
from django.db import connection, transaction

from agentops.accounts import tokens
from agentops.accounts.callers import THE_SERVER
from agentops.accounts.models import Token
from agentops.db import statements
from agentops.db.compiled_queries import compiled, prepared
from agentops.site import kill_switch_thread
from agentops.tasks.models import Task, load_all_steps, load_steps
from agentops.tasks.submit import submit
from tests.driving import Shop, run, start

pytestmark = pytest.mark.usefixtures("db")


def stored_fields(instance):
    return {name: value for name, value in vars(instance).items() if name != "_state"}


def inputs_with_key(submitter_id, key):
    tasks = Task.objects.filter(submitted_by=submitter_id, idempotency_key=key)
    return tasks.values_list("input", flat=True)


@pytest.mark.parametrize("decorator", [compiled, prepared])
@pytest.mark.parametrize("key", ["plain", "it's 100% $2", "nul \0 and half \ud800", "钥匙"])
def test_any_text_and_none_are_arguments(cast, decorator, key):
    shop, find = Shop().shop, decorator(inputs_with_key)
    submit(THE_SERVER, shop.name, {"items": "tea"}, idempotency_key=key)
    submit(cast.agent, shop.name, {"items": "jam"}, idempotency_key=key)
    assert find(None, key) == [{"items": "tea"}]
    assert find(cast.agent.user.pk, key) == [{"items": "jam"}]
    assert find(None, "another") == []


def test_a_model_comes_with_its_relations(cast, django_assert_num_queries):
    secret = tokens.create(THE_SERVER, cast.agent.user)
    stored = Token.objects.get()
    assert stored_fields(tokens.find(secret)) == stored_fields(stored)
    with django_assert_num_queries(0):
        user = tokens.find(secret).user
    assert stored_fields(user) == stored_fields(stored.user)


def test_deferred_and_annotated_fields_are_those_of_the_orm():
    task = run(start(Shop().shop, items="tea jam"))
    expected = [stored_fields(step) for step in load_steps(task.steps.all())]
    assert len(expected) == 2
    assert [stored_fields(step) for step in load_all_steps(task)] == expected


def test_a_transaction_sees_its_own_writes(cast):
    with transaction.atomic():
        assert tokens.find(tokens.create(THE_SERVER, cast.agent.user))


def test_the_kill_switchs_thread_needs_no_shared_connection(cast, monkeypatch):
    secret = tokens.create(THE_SERVER, cast.operator.user)
    monkeypatch.delattr(statements, "query")
    try:
        token = kill_switch_thread.executor.submit(tokens.find, secret).result(60)
    finally:
        kill_switch_thread.executor.submit(lambda: connection.close()).result(60)
        kill_switch_thread.disconnect()
    assert token.user == cast.operator.user


@pytest.mark.parametrize(
    ("build", "why"),
    [
        (lambda: Task.objects.values_list("lineage"), "JSONField"),
        (lambda: Task.objects.values("pk"), "models or a values_list"),
        (lambda: Token.objects.prefetch_related("user"), "no prefetch"),
    ],
)
def test_what_would_be_read_wrongly_is_refused(build, why):
    with pytest.raises(TypeError, match=why):
        compiled(build)()
