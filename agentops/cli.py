"""The `agentops` command, which is also `manage.py`."""

import gc
import os
import sys
from argparse import ArgumentParser
from contextlib import nullcontext

from agentops import starter
from agentops.stack import postgres, temporary_database, up
from agentops.stack.errors import StackError
from agentops.stack.home import Home

USAGE = """\
usage: agentops COMMAND [--help]

  init                        write a small app, its policy and a test
  up                          run everything, supervised; add --demo to look around
  web, worker, clock          run one part
  migrate                     bring the database up to date
  welcome                     print the link for making the first admin
  user add, user set          manage people and agents
  token                       create, list and revoke API tokens
  workflows                   list the workflows and tools in AGENTOPS_APPS
  submit                      start a task, or run a plan
  task                        show, pause, resume, cancel or rerun a task, or send it an event
  schedule                    list, pause and resume schedules
  policy                      show, check, diff or apply the policy
  breaker                     list, trip and reset circuit breakers
  notify                      manage where notifications go
  doctor                      check the installation and the apps
  halt, release               trip and release the kill switch
  audit                       search, export, verify and archive the audit trail
  backup, restore             write the database to a file; read one into an empty database

Django's own commands work too; `agentops help` lists them."""

# A workflow that walks a set must get one order in every worker, or its replay would differ.
HASH_SEED = "0"
PARTS = {"web", "worker", "clock"}
# These refuse a pooler in transaction mode. `halt` has to work through anything.
NEED_THEIR_OWN_SESSIONS = PARTS | {"doctor", "migrate", "backup", "restore"}
# On a database made for the occasion, these would report success and mean nothing.
NEED_THE_REAL_DATABASE = {"halt", "release", "task", "schedule", "breaker", "audit", "backup"}
# A backup is of the database as it stands, and a restore needs it empty.
MIGRATE_NOTHING_FIRST = {"migrate", "makemigrations", "showmigrations", "backup", "restore"}
NEED_NO_DATABASE = {"workflows", "states", "help", "check", "version", "--version", "collectstatic"}
NEED_NO_DATABASE |= {"policy check", "audit key"}


def main() -> None:
    arguments = sys.argv[1:]
    try:
        if not arguments or arguments[0] in ("-h", "--help"):
            print(USAGE)
        elif arguments[0] == "up":
            up.main(arguments[1:])
        elif arguments[0] == "init":
            starter.main(arguments[1:])
        else:
            _manage(arguments)
    except StackError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _manage(arguments: list[str]) -> None:
    from django.core.exceptions import ImproperlyConfigured
    from django.db import OperationalError

    home, command = Home.current(), arguments[0]
    os.environ.update(DJANGO_SETTINGS_MODULE="agentops.site.settings", AGENTOPS_HOME=str(home.path))
    if command == "worker" and os.environ.get("PYTHONHASHSEED") != HASH_SEED:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": HASH_SEED})
    wants_help = bool({"-h", "--help"} & set(arguments))
    if command in PARTS and not wants_help and not temporary_database.has_database(home):
        raise StackError("No database is running. Start `agentops up`, or set DATABASE_URL.")
    if command in NEED_THEIR_OWN_SESSIONS and not wants_help and os.environ.get("DATABASE_URL"):
        postgres.refuse_transaction_pooling(home.database_url())
    as_is = wants_help or command in PARTS or _needs_no_database(arguments)
    try:
        with (
            nullcontext(False)
            if as_is
            else temporary_database.start_if_needed(
                home, create=command not in NEED_THE_REAL_DATABASE
            ) as borrowed
        ):
            _execute(arguments, borrowed=borrowed)
    except ImproperlyConfigured as error:
        raise StackError(error) from None
    except OperationalError as error:
        raise StackError(f"The database did not answer: {str(error).splitlines()[0]}") from None


def _needs_no_database(arguments: list[str]) -> bool:
    if arguments[0] == "submit":
        return "--check" in arguments
    if arguments[:2] != ["audit", "verify"]:
        return arguments[0] in NEED_NO_DATABASE or " ".join(arguments[:2]) in NEED_NO_DATABASE
    # With a file, it checks that alone.
    options = ArgumentParser(add_help=False, exit_on_error=False)
    for name in ("--key", "--seals"):
        options.add_argument(name, nargs="?")
    return bool(options.parse_known_args(arguments[2:])[1])


def _execute(arguments: list[str], *, borrowed: bool) -> None:
    import django
    from django.core.management import call_command, execute_from_command_line

    # What this loads stays, and walking it for garbage would take a third of a command's time.
    gc.disable()
    django.setup()
    gc.freeze()
    gc.enable()
    if borrowed and arguments[0] not in MIGRATE_NOTHING_FIRST:
        call_command("migrate", interactive=False, verbosity=0)
    execute_from_command_line(["agentops", *arguments])
