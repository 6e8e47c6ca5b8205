from django.db import migrations, models

import audit.now


class Migration(migrations.Migration):
    dependencies = [("agents", "0001_initial"), ("audit", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="UpstreamSession",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("worker", models.TextField(default="")),
                ("connection_id", models.TextField(default="")),
                ("used_at", models.DateTimeField(db_default=audit.now.Now())),
            ],
        ),
    ]
