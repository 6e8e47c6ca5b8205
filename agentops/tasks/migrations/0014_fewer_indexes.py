"""Drop, merge and narrow the indexes of tasks, because each costs a write when a task changes."""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

# Django gives a one-to-one field a unique index of every row. This one enforces the same rule.
INDEX_ONLY_RERUNS = """
    ALTER TABLE tasks_task DROP CONSTRAINT tasks_task_rerun_of_id_key;
    CREATE UNIQUE INDEX one_rerun_per_task ON tasks_task (rerun_of_id) WHERE rerun_of_id IS NOT NULL
"""


class Migration(migrations.Migration):
    dependencies = [
        ("tasks", "0013_continue_as_new"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RunSQL([INDEX_ONLY_RERUNS]),
        migrations.RemoveIndex(
            model_name="task",
            name="task_by_age",
        ),
        migrations.RemoveIndex(
            model_name="task",
            name="task_by_workflow",
        ),
        migrations.RemoveIndex(
            model_name="task",
            name="task_by_team",
        ),
        migrations.RemoveIndex(
            model_name="task",
            name="task_by_state",
        ),
        migrations.AlterField(
            model_name="task",
            name="on_behalf_of",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                fields=["created_at", "id", "team"],
                include=("state", "line_number"),
                name="task_by_age",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                fields=["workflow", "created_at"],
                include=("id", "team", "state", "line_number"),
                name="task_by_workflow",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(
                    models.Q(("state", "completed"), _negated=True),
                    models.Q(("traits", []), _negated=True),
                    _connector="OR",
                ),
                fields=["state", "created_at"],
                name="task_by_state",
            ),
        ),
    ]
