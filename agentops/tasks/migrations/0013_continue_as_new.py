from django.db import migrations, models

import audit.fields


def link_to_a_task() -> models.ForeignKey:
    return models.ForeignKey(
        db_constraint=False,
        db_index=False,
        null=True,
        on_delete=models.DO_NOTHING,
        related_name="+",
        to="tasks.task",
    )


class Migration(migrations.Migration):
    dependencies = [
        ("tasks", "0012_large_values"),
    ]

    operations = [
        migrations.AddField("task", "continues", link_to_a_task()),
        migrations.AddField("task", "continued_as", link_to_a_task()),
        migrations.AddField("task", "chain", models.UUIDField(null=True)),
        migrations.AddField("task", "chain_number", models.IntegerField(null=True)),
        migrations.AddField(
            "task",
            "inherited",
            audit.fields.AnyJson(db_default=models.Value("{}", models.TextField()), default=dict),
        ),
        migrations.RemoveConstraint("task", "one_task_per_slot"),
        migrations.AddConstraint(
            "task",
            models.UniqueConstraint(
                condition=models.Q(continues=None, rerun_of=None, slot__isnull=False),
                fields=("workflow", "slot"),
                name="one_task_per_slot",
            ),
        ),
        migrations.AddConstraint(
            "task",
            models.UniqueConstraint(
                condition=models.Q(chain__isnull=False, rerun_of=None),
                fields=("chain", "chain_number"),
                name="one_task_per_place_in_a_chain",
            ),
        ),
        migrations.AddIndex(
            "delivery",
            models.Index(
                condition=~models.Q(idempotency_key=""),
                fields=["idempotency_key"],
                name="delivery_by_key",
            ),
        ),
    ]
