"""Restores a backup. It knows nothing of the effects made after it, so a restore ends halted.

1. Check that the database is empty, and that the file is a backup of AgentOps.
2. Load the file and trip the kill switch, in one transaction.
3. Migrate, since the backup may be from an older version.
4. Write the restore to the trail, and print what the operator has to do next.
"""

from argparse import ArgumentParser
from datetime import datetime
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import DatabaseError, connection, transaction
from django.db.migrations.exceptions import InconsistentMigrationHistory

from agentops.accounts.callers import THE_SERVER
from agentops.commands.base import AgentOpsCommand
from agentops.guards import kill_switch
from agentops.guards.models import Halt
from agentops.stack.dumps import Database
from agentops.stack.home import Home
from agentops.tasks.models import FINAL, Task
from audit import trail
from audit.actors import SERVER
from audit.models import Event

# This commits together with the data, so no worker or clock ever sees the data without the halt,
# even if the command is killed. The deadlines of approvals are stopped as of the backup, or the
# time since then would expire them.
HALT_SQL = """
INSERT INTO guards_halt (id, "by", reason)
VALUES (true, 'server', 'Restored from a backup. Open tasks may repeat effects made since.')
ON CONFLICT (id) DO NOTHING;
INSERT INTO approvals_standstill AS kept (id, before, since)
VALUES (true, '0', (SELECT coalesce(max(at), agentops_now()) FROM audit_event))
ON CONFLICT (id) DO UPDATE SET since = coalesce(kept.since, excluded.since);
"""
NEXT_STEPS = """\
The kill switch is tripped. All that happened after the backup is forgotten, so open tasks may
repeat their effects, and tokens revoked since then work again.

  1. Run `agentops audit verify` with the old seals. It may find a cut, and nothing else.
  2. Move them out of {seals}, except for public-keys, and keep them. Verify again:
     until that passes, a P0 alert is open.
  3. Start AgentOps. Compare each open task with the systems that it acts on, and cancel or
     pause those that must not go on.
  4. Run `agentops release --reason TEXT`."""


class Command(AgentOpsCommand):
    help = "Read a backup into an empty database, and leave the kill switch tripped."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *, file: Path, **_: Any) -> None:
        if not file.is_file():
            raise CommandError(f"There is no file {file}.")
        if connection.introspection.table_names():
            raise CommandError(
                "The database is not empty, so nothing was restored. "
                "Use a new AGENTOPS_HOME, or point DATABASE_URL at an empty database."
            )
        database = Database(Home.current().database_url())
        if Halt._meta.db_table not in database.tables_in(file):
            raise CommandError(f"{file} is not a backup of AgentOps.")
        database.restore(file, then=HALT_SQL)
        next_steps = NEXT_STEPS.format(seals=settings.AUDIT_SEALS)
        try:
            call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
            as_of, open_tasks = _record_restore(file)
        except (DatabaseError, InconsistentMigrationHistory) as error:
            raise CommandError(
                f"The backup is restored and halted, but the trail does not say so: {error}\n"
                "Mend that, and run `agentops migrate` and `agentops halt --reason Restored`.\n"
                + next_steps
            ) from None
        self.say(f"Restored as of {as_of}. Open tasks: {open_tasks:,}")
        for line in next_steps.splitlines():
            self.say(line)


@transaction.atomic
def _record_restore(file: Path) -> tuple[str, int]:
    """Write the restore to the trail. Return the backup's time and its number of open tasks."""
    last: datetime | None = Event.objects.order_by("at").values_list("at", flat=True).last()
    as_of = last.isoformat(timespec="seconds") if last else "its first start"
    open_tasks = Task.objects.exclude(state__in=FINAL).count()
    body = {"file": str(file.absolute()), "as_of": as_of, "open_tasks": open_tasks}
    trail.append("backup.restored", SERVER, body)
    reason = f"Restored from a backup as of {as_of}. Open tasks may repeat effects made since."
    kill_switch.trip(THE_SERVER, reason)
    return as_of, open_tasks
