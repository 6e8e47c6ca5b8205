from argparse import ArgumentParser
from collections import Counter, defaultdict
from typing import Any

from django.core.management import CommandError

from agentops.accounts.callers import THE_SERVER
from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand
from agentops.engine.comparison import Difference, compare
from agentops.tasks import selectors
from agentops.tasks.models import FINAL, Task
from agentops.tasks.wording import WaitingNote
from audit.messages import Message

MAX_IDS_SHOWN = 5


class Command(AgentOpsCommand):
    help = "Say which open tasks would differ under this code. It runs no tool and writes nothing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--workflow", metavar="NAME", help="only the tasks of this one")

    def handle(self, *, workflow: str | None, **_: Any) -> None:
        load_apps()
        # Neither an outside agent's call nor a task that is ending runs a workflow of the apps.
        tasks = Task.objects.exclude(state__in=FINAL).filter(tool="", ending="", dry_run_of=None)
        if workflow is not None:
            selectors.require_known_workflow(THE_SERVER, workflow)
            tasks = tasks.filter(workflow=workflow)
        groups: dict[tuple[str, ...], list[tuple[str, Difference]]] = defaultdict(list)
        compared = 0
        for id in list(tasks.order_by("created_at").values_list("pk", flat=True)):
            # Each is read at its turn, since it may have ended or been pruned meanwhile.
            if task := tasks.filter(pk=id).first():
                compared += 1
                if difference := compare(task):
                    key = (task.workflow, *_kind_of(difference.note))
                    groups[key].append((str(id)[:8], difference))
        for (name, *_kind), group in sorted(groups.items(), key=lambda each: -len(each[1])):
            self._show(name, group)
        if differing := sum(map(len, groups.values())):
            raise CommandError(f"Open tasks that differ: {differing:,} of {compared:,}.")
        self.say(f"Open tasks compared: {compared:,}. None differs.")

    def _show(self, workflow: str, group: list[tuple[str, Difference]]) -> None:
        ids = [id for id, _ in group[:MAX_IDS_SHOWN]]
        more = f" and {len(group) - len(ids):,} more" if len(group) > len(ids) else ""
        count = f"{len(group):,} task{'s' * (len(group) > 1)}"
        self.say(f"{workflow}: {count} ({', '.join(ids)}{more})")
        self.say(f"  {'For example: ' * (len(group) > 1)}{group[0][1].note}")
        obstacles = Counter(difference.obstacle for _, difference in group)
        if rerunnable := obstacles.pop(None, 0):
            self.say(f"  {rerunnable:,} could be run again on this code.")
        for obstacle, refused in obstacles.most_common(MAX_IDS_SHOWN):
            self.say(f"  {refused:,} could not be run again. {obstacle}")
        self.say("")


def _kind_of(note: str) -> tuple[str, ...]:
    """Return what the notes of one difference share, whatever their tasks' values are."""
    if not isinstance(note, Message):
        return (note,)
    if note.wording is WaitingNote.DIFFERENT_CALL:
        return note.wording.name, note.values["change"]
    # An error starts with its class, and a step ends with its tool.
    error, step = note.values.get("error", ""), note.values.get("step", "")
    return note.wording.name, note.values.get("name", ""), error.split(":")[0], step.split("(")[-1]
