from argparse import ArgumentParser
from typing import Any

from agentops.accounts.callers import THE_SERVER
from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand
from agentops.tasks import schedules
from audit.visibility import EVERYTHING


class Command(AgentOpsCommand):
    help = "List, pause and resume schedules."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        verbs.add_parser("list", help="list the schedules")
        for name in ("pause", "resume"):
            verb = verbs.add_parser(name, help=f"{name} a workflow's schedule")
            verb.add_argument("workflow")
            verb.add_argument("--reason", default="")

    def handle(self, *, verb: str, workflow: str = "", reason: str = "", **_: Any) -> None:
        load_apps()
        if verb == "list":
            shown = schedules.summaries(EVERYTHING)
        else:
            shown = [schedules.set_paused(THE_SERVER, workflow, verb == "pause", reason)]
        for schedule in shown:
            next_at = None
            if schedule.next_at:
                next_at = schedule.next_at.astimezone(schedule.cron.zone).isoformat(" ")
            status = schedule.pause or f"next at {next_at}"
            self.say(f"{schedule.workflow}  {schedule.cron}  {status}")
        if not shown:
            self.say("No workflow has a schedule.")
