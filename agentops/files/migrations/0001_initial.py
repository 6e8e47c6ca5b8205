import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import audit.now


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("tasks", "0007_teams"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Supply",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("sha256", models.TextField()),
                ("team", models.TextField(default="")),
                ("at", models.DateTimeField(db_default=audit.now.Now())),
                (
                    "task",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="tasks.task",
                    ),
                ),
                (
                    "uploader",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["sha256", "team"], name="supply_by_team")],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("sha256", "task"), name="one_supply_for_a_task"
                    ),
                    models.UniqueConstraint(
                        fields=("sha256", "uploader"), name="one_supply_for_a_user"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("task__isnull", True), ("uploader__isnull", True), _connector="XOR"
                        ),
                        name="supplied_by_task_or_user",
                    ),
                ],
            },
        ),
    ]
