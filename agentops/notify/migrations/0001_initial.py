import uuid

import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

import audit.fields
import audit.now


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("audit", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Channel",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("url", audit.fields.AnyText()),
                ("shown", audit.fields.AnyText()),
                ("secret", models.TextField(default="")),
                (
                    "topics",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(
                            choices=[
                                ("requests", "Requests"),
                                ("reminders", "Reminders"),
                                ("escalations", "Escalations"),
                                ("tasks", "Tasks"),
                                ("breakers", "Breakers"),
                                ("kill_switch", "Kill Switch"),
                                ("alerts", "Alerts"),
                            ]
                        ),
                        size=None,
                    ),
                ),
                ("group", audit.fields.AnyText(default="")),
                ("claimed_until", models.DateTimeField(db_default=audit.now.Now())),
            ],
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("action", models.TextField()),
                ("text", audit.fields.AnyText()),
                ("link", models.TextField()),
                ("data", audit.fields.AnyJson()),
                ("is_urgent", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(db_index=True)),
                ("due_at", models.DateTimeField(null=True)),
                ("tries", models.PositiveIntegerField(default=0)),
                ("sent_at", models.DateTimeField(null=True)),
                ("error", audit.fields.AnyText(default="")),
                (
                    "channel",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notices",
                        to="notify.channel",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["channel", "due_at"],
                        name="notice_due",
                    ),
                    models.Index(fields=["channel", "sent_at"], name="notice_sent"),
                ],
            },
        ),
    ]
