import json
import os
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.urls import reverse

from agentops.accounts.callers import THE_SERVER
from agentops.commands.base import Base
from agentops.sdk.values import Json, parse
from agentops.site.apps import load_apps
from agentops.stack.child import running
from agentops.stack.home import Home
from agentops.tasks import heartbeats
from agentops.tasks.models import State, Task
from agentops.tasks.submit import submit
from approvals.models import Approval, Status

POLL_SECONDS = 0.2


class Command(Base):
    help = "Start a task, and print its id."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("workflow")
        parser.add_argument("--input", default="{}", help="its arguments, as a JSON object")
        parser.add_argument("--on-behalf-of", metavar="USER", help="who then cannot approve it")
        parser.add_argument("--wait", action="store_true", help="show steps and approval links")

    def handle(
        self, *, workflow: str, input: str, on_behalf_of: str | None, wait: bool, **_: Any
    ) -> None:
        load_apps()
        task = submit(THE_SERVER, workflow, _object(input), on_behalf_of=on_behalf_of)
        self.say(str(task.pk))
        if not wait:
            return
        if not os.environ.get("DATABASE_URL") and not running(Home.current(), "up"):
            raise CommandError("The task is stored, and will start with `agentops up`.")
        self._follow(task)

    def _follow(self, task: Task) -> None:
        shown = set()
        while True:
            task = Task.objects.get(pk=task.pk)
            for line in _progress(task):
                if line not in shown:
                    shown.add(line)
                    self.say(line)
            if task.is_final:
                break
            time.sleep(POLL_SECONDS)
        if task.state != State.COMPLETED:
            raise CommandError(f"The task ended {task.state}: {task.error!r}")
        self.say(f"Completed: {json.dumps(task.result, ensure_ascii=False)}")


def _object(text: str) -> Json:
    try:
        value = parse(os.fsencode(text))
    except ValueError as error:
        raise CommandError(f"--input is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise CommandError("""--input must be a JSON object, such as '{"number": "INV-1"}'.""")
    return value


def _progress(task: Task) -> Iterator[str]:
    for step in task.steps.exclude(finished_at=None).order_by("position").defer("input", "output"):
        yield f"{step.position}. {step.summary}: {step.error or step.status}"
    if task.waiting_for:
        yield f"Waiting for {task.get_waiting_for_display().lower()}: {task.waiting_note}"
    for approval in Approval.objects.filter(task=task.pk, status=Status.PENDING):
        yield f"  Decide at {settings.AGENTOPS_URL}{reverse('approval', args=[approval.pk])}"
    for note in task.degraded:
        yield f"Degraded: {note}"
    if not task.is_final and not heartbeats.alive()["worker"]:
        yield "No worker is running yet."
