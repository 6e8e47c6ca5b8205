from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("tasks", "0002_task_choosers"),
    ]

    operations = [
        migrations.CreateModel(
            name="JobFailure",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("process", models.TextField()),
                ("job", models.TextField()),
                ("item", audit.fields.AnyText()),
                ("error", audit.fields.AnyText()),
                ("count", models.PositiveIntegerField()),
                ("since", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("process", "job"), name="one_failure_per_job")
                ],
            },
        ),
    ]
