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


def add_verbs(add: AddParser) -> None:
    archiver = add("archive", help="archive old events, and destroy those past their time")
    archiver.add_argument("--older-than", type=integer_between(0, 36500), metavar="DAYS")
    archiver.set_defaults(act=archive)
    add("archives", help="list the archives").set_defaults(act=list_archives)

    restorer = add("restore", help="bring archives back into the database")
    restorer.add_argument("names", nargs="*", help="by default, all that overlap the range")
    restorer.set_defaults(act=restore)

    holder = add("hold", help="place a legal hold; with no name, list them")
    holder.add_argument("name", nargs="?")
    holder.add_argument("--task", type=UUID, help="only this task and the descendants that it has")
    holder.add_argument("--lift", action="store_true")
    holder.add_argument("--reason", default="")
    holder.set_defaults(act=hold)
    for parser in (restorer, holder):
        parser.add_argument("--since")
        parser.add_argument("--until")


def archive(command: AgentOpsCommand, *, older_than: int | None, **_: Any) -> None:
    age = settings.AUDIT_ARCHIVE_AFTER if older_than is None else timedelta(days=older_than)
    done = 0
    for verb, each in (
        ("Archived", retention.archive(SERVER, age)),
        ("Destroyed", retention.destroy(SERVER)),
    ):
        for one in each:
            done += 1
            command.say(f"{verb} {_told(one)}")
    if not done:
        command.say("Nothing is due.")


def list_archives(command: AgentOpsCommand, **_: Any) -> None:
    for each in Archive.objects.defer("leaves").order_by("oldest"):
        command.say(_told(each) + ", destroyed" * each.is_destroyed)


def restore(
    command: AgentOpsCommand, *, names: list[str], since: str | None, until: str | None, **_: Any
) -> None:
    in_range = search.archives_in_range(SearchForm({"since": since, "until": until}).query())
    kept = list(
        in_range.filter(is_destroyed=False).order_by("oldest").values_list("name", flat=True)
    )
    for name in set(names) - set(kept):
        raise CommandError(f"There is no archive {name!r}. `agentops audit archives` lists them.")
    for name in dict.fromkeys(names or kept):
        command.say(f"Restored {_told(retention.restore(SERVER, name))}")
    if not kept:
        command.say("There is no archive to restore.")


def hold(
    command: AgentOpsCommand, *, name: str | None, lift: bool, reason: str, **options: Any
) -> None:
    if not name and (lift or reason or any(options[key] for key in ("task", "since", "until"))):
        raise CommandError("Give the hold a name: agentops audit hold NAME --reason TEXT")
    if name and lift:
        legal_holds.lift(SERVER, name, clean_reason(reason))
    elif name:
        span = SearchForm({"since": options["since"], "until": options["until"]}).query()
        tasks, why = _family(options["task"]), clean_reason(reason)
        legal_holds.place(SERVER, name, why, tasks=tasks, since=span.since, until=span.until)
    for each in LegalHold.objects.order_by("name"):
        scope = f"the tasks {', '.join(map(str, each.tasks))}" if each.tasks else "all events"
        scope += f", from {each.since or 'the start'} to {each.until or 'the end'}"
        command.say(f"{each}: {scope}. {each.reason}")


def _family(id: UUID | None) -> list[UUID]:
    if id is None:
        return []
    if (task := Task.objects.filter(pk=id).first()) is None:
        raise CommandError(f"There is no task {id}.")
    return [id, *(each.pk for each in family.descendants(task, superseded=True))]


def _told(each: Archive) -> str:
    return f"{each}: {each.count:,} events, {each.oldest:%Y-%m-%d} to {each.newest:%Y-%m-%d}"
