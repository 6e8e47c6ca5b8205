from django.db import migrations

import audit.fields


class Migration(migrations.Migration):
    dependencies = [("approvals", "0001_initial")]

    # The column's type stays. A migration of the tasks app converts the stored sentences.
    operations = [migrations.AlterField("approval", "reasons", audit.fields.MessageListField())]
