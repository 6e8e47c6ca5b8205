"""A breaker's reason and last error are stored as messages.

What is already stored stays the English sentence that it is, now as a JSON string.
"""

from django.db import migrations

import audit.fields


class Migration(migrations.Migration):
    dependencies = [("guards", "0004_running_totals")]

    operations = [
        migrations.AlterField("breaker", "reason", audit.fields.MessageField(default="")),
        migrations.RunSQL(
            "UPDATE guards_breaker SET reason = to_json(reason)::text WHERE reason <> ''"
        ),
        migrations.AlterField("breaker", "last_error", audit.fields.MessageField(default="")),
        migrations.RunSQL(
            "UPDATE guards_breaker SET last_error = to_json(last_error)::text WHERE last_error <> ''"
        ),
    ]
