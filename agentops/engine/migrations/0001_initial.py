from pathlib import Path

from django.db import migrations


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("guards", "0001_initial"),
        ("tasks", "0001_initial"),
    ]

    operations = [
        migrations.RunSQL(
            [Path(__file__).with_name("0001_hot_path.sql").read_text()],
            [
                "DROP FUNCTION agentops_admit, agentops_record, agentops_full_limit, agentops_holding_breaker, agentops_move",
                "DROP TYPE agentops_admission, agentops_checkpoint, agentops_use",
            ],
        ),
    ]
