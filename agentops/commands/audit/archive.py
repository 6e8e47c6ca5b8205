"""`agentops audit archive`, `archives`, `restore` and `hold`: how long the trail is kept."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.core.management import CommandError

from agentops.accounts.callers import clean_reason
from agentops.commands.audit import AddParser
from agentops.commands.base import AgentOpsCommand
from agentops.stack.options import integer_between
from agentops.tasks import family
from agentops.tasks.models import Task
from audit import legal_holds, retention, search
from audit.actors import SERVER
from audit.models import Archive, LegalHold
from audit.query import SearchForm
from audit.visibility import EVERYTHING


def add_verbs(add: AddParser) -> None:
    """Declare this module's verbs and their options."""
    archive_parser = add("archive", help="archive old events, and destroy those past their time")
    archive_parser.add_argument("--older-than", type=integer_between(0, 36500), metavar="DAYS")
    archive_parser.set_defaults(run_verb=archive_old_events)
    add("archives", help="list the archives").set_defaults(run_verb=list_archives)

    restore_parser = add("restore", help="bring archives back into the database")
    restore_parser.add_argument("names", nargs="*", help="by default, all that overlap the range")
    restore_parser.set_defaults(run_verb=restore_archives)

    hold_parser = add("hold", help="place a legal hold; with no name, list them")
    hold_parser.add_argument("name", nargs="?")
    hold_parser.add_argument(
        "--task", type=UUID, help="only this task and the descendants that it has"
    )
    hold_parser.add_argument("--lift", action="store_true")
    hold_parser.add_argument("--reason", default="")
    hold_parser.set_defaults(run_verb=legal_hold)
    for parser in (restore_parser, hold_parser):
        parser.add_argument("--since")
        parser.add_argument("--until")


def archive_old_events(command: AgentOpsCommand, *, older_than: int | None, **_: Any) -> None:
    """Archive the events that are old enough, and destroy the archives that are past their time."""
    age = settings.AUDIT_ARCHIVE_AFTER if older_than is None else timedelta(days=older_than)
    count = 0
    for archive in retention.archive(SERVER, age):
        command.say(f"Archived {_describe(archive)}")
        count += 1
    for archive in retention.destroy(SERVER):
        command.say(f"Destroyed {_describe(archive)}")
        count += 1
    if not count:
        command.say("Nothing is due.")


def list_archives(command: AgentOpsCommand, **_: Any) -> None:
    for archive in Archive.objects.defer("leaves").order_by("oldest"):
        line = _describe(archive)
        command.say(f"{line}, destroyed" if archive.is_destroyed else line)


def restore_archives(
    command: AgentOpsCommand, *, names: list[str], since: str | None, until: str | None, **_: Any
) -> None:
    """Restore the named archives, or else all that overlap the range."""
    in_range = search.archives_in_range(
        SearchForm({"since": since, "until": until}).query(EVERYTHING)
    )
    available = list(
        in_range.filter(is_destroyed=False).order_by("oldest").values_list("name", flat=True)
    )
    for name in names:
        if name not in available:
            raise CommandError(
                f"There is no archive {name!r}. `agentops audit archives` lists them."
            )
    for name in dict.fromkeys(names or available):
        command.say(f"Restored {_describe(retention.restore(SERVER, name))}")
    if not available:
        command.say("There is no archive to restore.")


def legal_hold(
    command: AgentOpsCommand,
    *,
    name: str | None,
    lift: bool,
    reason: str,
    task: UUID | None,
    since: str | None,
    until: str | None,
    **_: Any,
) -> None:
    """Place or lift the named legal hold, and then list all holds."""
    if name and lift:
        legal_holds.lift(SERVER, name, clean_reason(reason))
        command.say(f"The hold {name} is lifted.")
    elif name:
        span = SearchForm({"since": since, "until": until}).query(EVERYTHING)
        tasks = _task_and_descendants(task) if task else []
        reason = clean_reason(reason)
        legal_holds.place(SERVER, name, reason, tasks=tasks, since=span.since, until=span.until)
    elif lift or reason or task or since or until:
        raise CommandError("Give the hold a name: agentops audit hold NAME --reason TEXT")
    for hold in LegalHold.objects.order_by("name"):
        scope = f"the tasks {', '.join(map(str, hold.tasks))}" if hold.tasks else "all events"
        scope += f", from {hold.since or 'the start'} to {hold.until or 'the end'}"
        command.say(f"{hold}: {scope}. {hold.reason}")


def _task_and_descendants(id: UUID) -> list[UUID]:
    task = Task.objects.filter(pk=id).first()
    if task is None:
        raise CommandError(f"There is no task {id}.")
    return [id, *(child.pk for child in family.descendants(task, superseded=True))]


def _describe(archive: Archive) -> str:
    span = f"{archive.oldest:%Y-%m-%d} to {archive.newest:%Y-%m-%d}"
    return f"{archive}: {archive.count:,} events, {span}"
