from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="UpstreamTool",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("server", models.TextField(db_index=True)),
                ("definition", audit.fields.AnyJson()),
                ("listed_at", models.DateTimeField()),
            ],
        ),
    ]
