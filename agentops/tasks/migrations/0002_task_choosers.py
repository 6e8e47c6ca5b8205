from collections.abc import Iterator
from typing import Any
from uuid import UUID

from django.apps.registry import Apps
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import migrations, models


def own_choices(apps: Apps) -> Iterator[tuple[UUID, int]]:
    """Each task that still has its steps, with a user who gave it a value."""
    Task = apps.get_model("tasks", "Task")
    unpruned = Task.objects.filter(pruned_at=None).values("pk")
    decisions = apps.get_model("approvals", "Decision").objects.filter(
        choice__in=["answer", "supply", "happened"], approval__task__in=unpruned
    )
    for decision in decisions.select_related("approval").iterator():
        is_question = decision.approval.kind == "question"
        offered = decision.approval.subject["args"]["options"] if is_question else [None]
        if decision.approval.task and decision.result not in offered:
            yield decision.approval.task, decision.checker_id
    user_ids = dict(apps.get_model("accounts", "User").objects.values_list("username", "pk"))
    for delivery in apps.get_model("tasks", "Delivery").objects.filter(is_taken=True).iterator():
        if delivery.payload is not None and delivery.sender in user_ids:
            yield delivery.task_id, user_ids[delivery.sender]


def reached_from(Task: Any, task_id: UUID) -> set[UUID]:
    """The task, its ancestors, and the descendants and reruns of it: wherever a value can go."""
    below = latest = {task_id}
    while latest:
        further = models.Q(parent__in=latest) | models.Q(rerun_of__in=latest)
        latest = set(Task.objects.filter(further).values_list("pk", flat=True)) - below
        below = below | latest
    above = set()
    while task_id := Task.objects.values_list("parent", flat=True).get(pk=task_id):
        above.add(task_id)
    return below | above


def note_earlier_choosers(apps: Apps, schema_editor: object) -> None:
    Task, Approval = apps.get_model("tasks", "Task"), apps.get_model("approvals", "Approval")
    for task_id, user_id in set(own_choices(apps)):
        ids = reached_from(Task, task_id)
        for task in Task.objects.filter(pk__in=ids).only("choosers"):
            task.choosers = sorted({*task.choosers, user_id})
            task.save(update_fields=["choosers"])
        if settings.AGENTOPS_SINGLE_PERSON:
            continue
        for approval in Approval.objects.filter(task__in=ids, kind="call", status="pending"):
            makers = sorted({*approval.makers, user_id})
            Approval.objects.filter(pk=approval.pk).update(makers=makers)


class Migration(migrations.Migration):
    dependencies = [("tasks", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="task",
            name="choosers",
            field=ArrayField(models.BigIntegerField(), db_default=[], default=list),
        ),
        migrations.RunPython(note_earlier_choosers, migrations.RunPython.noop),
    ]
