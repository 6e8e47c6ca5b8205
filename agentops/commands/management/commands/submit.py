import json
import os
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from agentops import plan
from agentops.accounts.callers import THE_SERVER
from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand, file_argument, json_argument
from agentops.commands.task_progress import progress_lines
from agentops.sdk.values import Json
from agentops.sdk.values.tags import untagged
from agentops.stack.home import Home
from agentops.stack.supervisor import find_running
from agentops.tasks.files import access as file_access
from agentops.tasks.models import State, Task
from agentops.tasks.submit import submit, validate_input

POLL_SECONDS = 0.2


class Command(AgentOpsCommand):
    help = "Start a task, and print its id."

    def add_arguments(self, parser: ArgumentParser) -> None:
        source = parser.add_mutually_exclusive_group(required=True)
        source.add_argument("workflow", nargs="?")
        source.add_argument("--plan", metavar="FILE", help="run this plan, in YAML or JSON")
        parser.add_argument("--check", action="store_true", help="validate it, and start nothing")
        parser.add_argument("--input", default="{}", help="its arguments, as a JSON object")
        parser.add_argument(
            "--file",
            action="append",
            default=[],
            metavar="ARGUMENT=PATH",
            help="upload a file for this argument; write ARGUMENT[]=PATH for each file of a list",
        )
        parser.add_argument("--on-behalf-of", metavar="USER", help="who then cannot approve it")
        parser.add_argument("--conversation", default="", metavar="NAME", help="as its next turn")
        parser.add_argument("--priority", type=int, default=0, help="above 0 goes first")
        parser.add_argument("--wait", action="store_true", help="show steps and approval links")

    def handle(self, *, workflow: str, input: str, wait: bool, **options: Any) -> None:
        load_apps()
        task_input = _parse_input(input) | _upload(options["file"])
        if options["plan"]:
            workflow = plan.name
            task_input = {"plan": file_argument(options["plan"]), "input": task_input}
        if options["check"]:
            validate_input(THE_SERVER, workflow, task_input)
            self.say("It is valid.")
            return
        task = submit(
            THE_SERVER,
            workflow,
            task_input,
            on_behalf_of=options["on_behalf_of"],
            priority=options["priority"],
            conversation=options["conversation"],
        )
        self.say(str(task.pk))
        if not wait:
            return
        if not os.environ.get("DATABASE_URL") and not find_running(Home.current(), "up"):
            raise CommandError("The task is stored, and will start with `agentops up`.")
        self._follow(task)

    def _follow(self, task: Task) -> None:
        """Print the progress of the task, and of any that continue it, until the last is final.

        Raises CommandError unless that one completes.
        """
        shown = set()
        while True:
            task = Task.objects.get(pk=task.pk)
            for line in progress_lines(task):
                if line not in shown:
                    shown.add(line)
                    self.say(line)
            if task.continued_as:
                task, shown = task.continued_as, set()
                self.say(f"Continued as {task.pk}")
            elif task.is_final:
                break
            else:
                time.sleep(POLL_SECONDS)
        if task.state != State.COMPLETED:
            raise CommandError(f"The task ended {task.state}: {task.error!r}")
        self.say(f"Completed: {json.dumps(untagged(task.result), ensure_ascii=False)}")


def _parse_input(text: str) -> Json:
    value = json_argument("--input", text)
    if not isinstance(value, dict):
        raise CommandError("""--input must be a JSON object, such as '{"number": "INV-1"}'.""")
    return value


def _upload(options: list[str]) -> dict[str, Json]:
    """Store the file of each --file option, and return the arguments that they make."""
    arguments: dict[str, Json] = {}
    for option in options:
        argument, _, path = option.partition("=")
        if not (argument and path):
            raise CommandError(f"--file takes ARGUMENT=PATH, such as bill=a.pdf; got {option!r}.")
        try:
            with Path(path).expanduser().open("rb") as source:
                file = file_access.upload(THE_SERVER, path, None, source)
        except OSError as error:
            raise CommandError(f"{path} cannot be read: {error.strerror}.") from None
        name = argument.removesuffix("[]")
        if name != argument and isinstance(arguments.setdefault(name, []), list):
            arguments[name].append(file)
        elif name in arguments:
            raise CommandError(f"--file names {name} twice. For a list, write {name}[]=PATH.")
        else:
            arguments[name] = file
    return arguments
