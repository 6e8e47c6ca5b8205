from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError
from django.db import connection, transaction

from agentops.commands.base import AgentOpsCommand
from agentops.stack.dumps import Database
from agentops.stack.home import Home
from audit import trail
from audit.actors import SERVER
from audit.models import Event


class Command(AgentOpsCommand):
    help = "Write the database to a new file. AgentOps may be running meanwhile."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *, file: Path, **_: Any) -> None:
        if file.exists():
            raise CommandError(f"{file} exists already. Give each backup a name of its own.")
        database = Database(Home.current().database_url())
        if Event._meta.db_table not in connection.introspection.table_names():
            raise CommandError("This database holds no AgentOps, so there is nothing to back up.")
        # Beforehand, so that the backup's own trail says when it was made.
        with transaction.atomic():
            trail.append("backup.started", SERVER, {"file": str(file.absolute())})
        database.dump(file)
        self.say(f"Wrote {file}")
        self.say("It holds the database alone. Keep the audit key, seals and archives as well.")
