"""The `agentops` command, which is also `manage.py`.

`up` and `init` need no Django. Any other command is a Django management command, in
`agentops/commands/management/commands`, and goes through these steps:

1. Check that the database is one that the command can use.
2. If none is running, start the embedded one for the length of the command.
3. Set Django up. If step 2 started the database, migrate it.
4. Run the command.
"""

import gc
import os
import sys
from argparse import ArgumentParser
from contextlib import AbstractContextManager, nullcontext

from agentops import starter
from agentops.stack import postgres, temporary_database, up
from agentops.stack.errors import StackError
from agentops.stack.home import Home
from agentops.stack.options import HASH_SEED

USAGE = """\
usage: agentops COMMAND [--help]

  init                        write a small app to start from, or a policy for coding agents
  up                          run everything, supervised; add --demo to look around
  web, worker, clock          run one part
  migrate                     bring the database up to date
  welcome                     print the link for making the first admin
  user add, user set          manage people and agents
  token                       create, list and revoke API tokens
  workflows                   list the workflows and tools in AGENTOPS_APPS
  submit                      start a task, or run a plan
  task                        show, pause, resume, cancel or rerun a task, or send it an event
  replay                      say which open tasks would differ under this code
  schedule                    list, pause and resume schedules
  policy                      show, check, diff or apply the policy
  breaker                     list, trip and reset circuit breakers
  notify                      manage where notifications go
  doctor                      check the installation and the apps
  halt, release               trip and release the kill switch
  audit                       search, export, verify and archive the audit trail
  backup, restore             write the database to a file; read one into an empty database

Django's own commands work too; `agentops help` lists them."""

SETTINGS = "agentops.site.settings"
LONG_RUNNING = {"web", "worker", "clock", "morning"}
# These refuse a pooler in transaction mode. `halt` has to work through anything.
NEED_THEIR_OWN_SESSIONS = LONG_RUNNING | {"doctor", "migrate", "backup", "restore"}
# On a new and empty database, these would report success and mean nothing.
NEED_THE_REAL_DATABASE = {
    *("halt", "release", "task", "replay"),
    *("schedule", "breaker", "audit", "backup"),
}
# A backup is of the database as it is, and a restore needs it empty.
MIGRATE_NOTHING_FIRST = {"migrate", "makemigrations", "showmigrations", "backup", "restore"}
NEED_NO_DATABASE = {
    "workflows",
    "states",
    "help",
    "check",
    "version",
    "--version",
    "collectstatic",
    "policy check",
    "audit key",
}


def main() -> None:
    """Run the command that the command line names."""
    arguments = sys.argv[1:]
    _use_our_settings()
    try:
        if not arguments or arguments[0] in ("-h", "--help"):
            print(USAGE)
        elif arguments[0] == "up":
            up.main(arguments[1:])
        elif arguments[0] == "init":
            starter.main(arguments[1:])
        elif arguments[:2] == ["audit", "verify"] and _is_an_outsiders_check(arguments[2:]):
            from agentops.commands.audit import verify_file

            verify_file.main(arguments[2:])
        else:
            _run_management_command(arguments)
    except StackError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _use_our_settings() -> None:
    """Replace another project's settings, for this process and those that it starts, and say so."""
    if (theirs := os.environ.get("DJANGO_SETTINGS_MODULE") or SETTINGS) != SETTINGS:
        print(
            f"Warning: DJANGO_SETTINGS_MODULE={theirs} is ignored, because AgentOps has its own "
            "settings and database. For that project's models, see docs/building/hosted-tools.md.",
            file=sys.stderr,
        )
    os.environ["DJANGO_SETTINGS_MODULE"] = SETTINGS


def _run_management_command(arguments: list[str]) -> None:
    # Django is imported late, so that `up`, `init` and the usage start without it.
    from django.core.exceptions import ImproperlyConfigured
    from django.db import OperationalError
    from django.db.migrations.exceptions import MigrationSchemaMissing

    home = Home.current()
    os.environ["AGENTOPS_HOME"] = str(home.path)
    if arguments[0] in ("worker", "replay") and os.environ.get("PYTHONHASHSEED") != HASH_SEED:
        # Python reads the seed only when it starts, so this process is replaced by a new one.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": HASH_SEED})
    try:
        with _database_for(arguments, home) as is_temporary:
            _execute(arguments, is_temporary=is_temporary)
    except ImproperlyConfigured as error:
        raise StackError(error) from None
    except OperationalError as error:
        raise StackError(f"The database did not answer: {str(error).splitlines()[0]}") from None
    except MigrationSchemaMissing as error:
        advice = "The user in DATABASE_URL has to own the database."
        raise StackError(f"{str(error).splitlines()[0]}. {advice}") from None


def _database_for(arguments: list[str], home: Home) -> AbstractContextManager[bool]:
    """Provide the database that the command needs. Yields whether it was started just for it."""
    command = arguments[0]
    if "-h" in arguments or "--help" in arguments:
        return nullcontext(False)
    if command in LONG_RUNNING and not temporary_database.has_database(home):
        raise StackError("No database is running. Start `agentops up`, or set DATABASE_URL.")
    if command in NEED_THEIR_OWN_SESSIONS and os.environ.get("DATABASE_URL"):
        postgres.refuse_transaction_pooling(home.database_url())
    if command in LONG_RUNNING or _needs_no_database(arguments):
        return nullcontext(False)
    return temporary_database.start_if_needed(home, create=command not in NEED_THE_REAL_DATABASE)


def _needs_no_database(arguments: list[str]) -> bool:
    if arguments[0] == "submit":
        return "--check" in arguments
    if arguments[:2] == ["audit", "verify"]:
        return _verifies_a_file(arguments[2:])
    return arguments[0] in NEED_NO_DATABASE or " ".join(arguments[:2]) in NEED_NO_DATABASE


def _verifies_a_file(arguments: list[str]) -> bool:
    """Return whether `audit verify` was given a file, in which case it checks only that."""
    parser = ArgumentParser(add_help=False, exit_on_error=False)
    for name in ("--key", "--seals", "--clock-step"):
        parser.add_argument(name, nargs="?")
    _, other_arguments = parser.parse_known_args(arguments)
    return bool(other_arguments)


def _is_an_outsiders_check(arguments: list[str]) -> bool:
    """Return whether `audit verify` is to check a file on a machine with no key of its own."""
    has_keys = os.environ.get("AGENTOPS_AUDIT_KEY") or (Home.current().path / "keys").exists()
    return not has_keys and _verifies_a_file(arguments)


def _execute(arguments: list[str], *, is_temporary: bool) -> None:
    import django
    from django.core.management import call_command, execute_from_command_line

    # What Django loads is never garbage, and collecting it would take a third of a command's time.
    gc.disable()
    django.setup()
    gc.freeze()
    gc.enable()
    if is_temporary and arguments[0] not in MIGRATE_NOTHING_FIRST:
        call_command("migrate", interactive=False, verbosity=0)
    execute_from_command_line(["agentops", *arguments])
