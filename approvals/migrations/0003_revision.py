import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import audit.fields
import audit.now


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0002_reason_codes"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Revision",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("args", audit.fields.AnyJson()),
                ("reasons", audit.fields.MessageListField()),
                ("stages", audit.fields.AnyJson()),
                ("replaced_at", models.DateTimeField(db_default=audit.now.Now())),
                (
                    "approval",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="revisions",
                        to="approvals.approval",
                    ),
                ),
                (
                    "editor",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
    ]
