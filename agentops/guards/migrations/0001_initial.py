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
            name="Halt",
            fields=[
                ("id", models.BooleanField(default=True, primary_key=True, serialize=False)),
                ("by", audit.fields.AnyText()),
                ("reason", audit.fields.AnyText()),
                ("at", models.DateTimeField(db_default=audit.now.Now())),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("id", True)), name="at_most_one_halt"
                    )
                ],
            },
        ),
    ]
