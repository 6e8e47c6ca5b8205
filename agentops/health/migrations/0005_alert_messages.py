"""An alert's text is stored as a message.

What is already stored stays the English sentence that it is, now as a JSON string.
"""

from django.db import migrations

import audit.fields


class Migration(migrations.Migration):
    dependencies = [("health", "0004_task_totals")]

    operations = [
        migrations.AlterField("alert", "text", audit.fields.MessageField()),
        migrations.RunSQL("UPDATE health_alert SET text = to_json(text)::text WHERE text <> ''"),
    ]
