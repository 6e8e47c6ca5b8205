from django.db import migrations, models

import audit.fields
import audit.now


class Migration(migrations.Migration):
    initial = True

    # For the database's clock.
    dependencies = [("audit", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="Alert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.TextField()),
                ("priority", models.TextField()),
                ("text", audit.fields.AnyText()),
                ("path", models.TextField()),
                ("opened_at", models.DateTimeField(db_default=audit.now.Now(), db_index=True)),
                ("seen_at", models.DateTimeField(db_default=audit.now.Now())),
                ("acknowledged_by", models.TextField(default="")),
                ("acknowledged_at", models.DateTimeField(null=True)),
                ("resolved_at", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("resolved_at", None)),
                        fields=("kind",),
                        name="one_open_alert_per_kind",
                    )
                ],
            },
        ),
    ]
