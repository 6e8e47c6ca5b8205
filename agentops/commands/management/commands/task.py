import json
import re
from argparse import ArgumentParser
from dataclasses import fields
from typing import Any

from django.core.management import CommandError

from agentops.accounts.callers import THE_SERVER
from agentops.agents import recorded_requests
from agentops.api.tasks import ModelRequestOut
from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand, json_argument
from agentops.commands.task_progress import progress_lines
from agentops.engine.batches import decisions as batch_decisions
from agentops.tasks import actions, batch_progress, call_descriptions, family, rerun, sent_events
from agentops.tasks.models import State, Task
from audit.query import id_range

ID_HELP = "or its first eight characters"
VERBS = {
    "show": "print its steps, where its calls stand, and its report once it is final",
    "request": "print, as JSON, what its model was sent at a step",
    "pause": "start no further attempt, in it or in its children",
    "resume": "let it go on",
    "cancel": "stop it, and undo what it has done",
    "stop-batch": "send no further line of its batch, and let the task go on",
    "rerun": "run it again, by default from the step that failed or differs, and print the new id",
    "send": "send it an event",
}


class Command(AgentOpsCommand):
    help = "Look at a task, or act on it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        subparsers = parser.add_subparsers(dest="verb", required=True)
        verbs = {
            name: subparsers.add_parser(name, help=description)
            for name, description in VERBS.items()
        }
        which = verbs["rerun"].add_mutually_exclusive_group(required=True)
        which.add_argument("id", nargs="?", help=ID_HELP)
        which.add_argument("--waiting-for", choices=["code"], help="all tasks that wait for this")
        verbs["rerun"].add_argument("--workflow", default="", help="with --waiting-for")
        verbs["rerun"].add_argument("--from-step", type=int, metavar="N")
        verbs["rerun"].add_argument("--dry-run", action="store_true", help="have no effect")
        verbs["rerun"].add_argument("--instructions", help="for an agent, in place of its own")
        verbs["rerun"].add_argument("--model", help="for an agent, in place of its own")
        for name, verb in verbs.items():
            if name != "rerun":
                verb.add_argument("id", help=ID_HELP)
            if name not in ("show", "request", "send"):
                verb.add_argument("--reason", default="")
        verbs["cancel"].add_argument("--no-rollback", action="store_true", help="undo nothing")
        verbs["request"].add_argument("step", type=int)
        verbs["send"].add_argument("event")
        verbs["send"].add_argument("--payload", default="null", help="any JSON")

    def handle(self, *, verb: str, id: str, reason: str = "", **options: Any) -> None:
        given = {each.name for each in fields(rerun.Changes)} & options.keys()
        changes = rerun.Changes(**{name: options[name] for name in given})
        if options.get("waiting_for"):
            if changes != rerun.NO_CHANGES:
                raise CommandError("With --waiting-for, only --workflow and --reason can be given.")
            self._rerun_waiting(options["workflow"], reason)
            return
        if options.get("workflow"):
            raise CommandError("--workflow goes with --waiting-for, and not with an id.")
        task = _find_by_id_prefix(id)
        if verb == "show":
            self._show(task)
            return
        if verb in ("request", "rerun", "send", "stop-batch"):
            # The apps declare which arguments are secret, and the trail has to mask those.
            load_apps()
        if verb not in ("request", "rerun") and task.continued_as_id:
            task = Task.objects.get(pk=family.current_id(task))
        match verb:
            case "rerun":
                self.say(str(rerun.rerun(THE_SERVER, task.pk, reason, changes).pk))
            case "request":
                sent = recorded_requests.whole_request(task, options["step"])
                self.stdout.write(json.dumps(ModelRequestOut.from_orm(sent).model_dump(), indent=2))
            case "send":
                payload = json_argument("--payload", options["payload"])
                sent_events.send(THE_SERVER, task.pk, options["event"], payload)
                self.say(f"Sent to {task}.")
            case "cancel":
                actions.cancel(THE_SERVER, task.pk, reason, undo=not options["no_rollback"])
                self.say(f"{task} is being cancelled.")
            case "stop-batch":
                if (batch := task.batches.filter(finished_at=None).first()) is None:
                    raise CommandError(f"{task} has no batch under way.")
                count = batch_decisions.stop(THE_SERVER, batch, reason)
                self.say(f"Lines stopped: {count:,}. An attempt that is in flight runs to its end.")
            case "pause":
                actions.pause(THE_SERVER, task.pk, reason)
                self.say(f"{task} is paused. An attempt that is in flight runs to its end.")
            case "resume":
                actions.resume(THE_SERVER, task.pk, reason)
                self.say(f"{task} goes on.")

    def _rerun_waiting(self, workflow: str, reason: str) -> None:
        load_apps()
        reruns = rerun.rerun_waiting_for_code(THE_SERVER, workflow, reason)
        for new in reruns.started:
            self.say(f"{new.rerun_of} runs again as {new.pk}")
        for task, why in reruns.refused.items():
            self.say(f"{task} is left as it is. {why}")
        total = len(reruns.started) + len(reruns.refused)
        if reruns.refused:
            raise CommandError(f"Run again: only {len(reruns.started):,} of {total:,}.")
        self.say(f"Run again: {total:,}." if total else "No task waits for code.")

    def _show(self, task: Task) -> None:
        self.say(f"{task.workflow} {task.pk}: {task.state} {task.error}".strip())
        if task.title:
            self.say(task.title)
        if task.is_dry_run:
            self.say(f"A dry run of {task.dry_run_of}. It has no effect.")
        if task.continues_id:
            self.say(f"Continues: {task.continues_id}")
        if task.continued_as_id:
            latest = Task.objects.get(pk=family.current_id(task))
            self.say(f"Continued as: {task.continued_as_id}")
            self.say(f"The latest task of its chain: {latest.pk}, {latest.state}")
        if task.team:
            self.say(f"Team: {task.team}")
        for line in progress_lines(task):
            self.say(line)
        if not task.is_final and (reported := task.progress_reports.order_by("pk").last()):
            self.say(f"Progress: {reported}")
        for progress in batch_progress.of_tasks([task]):
            self.say(f"Batch: {progress}")
        for call in call_descriptions.of_family(task).calls:
            self.say(f"Call: {call}")
        if task.state == State.COMPLETED and not task.continued_as_id:
            self.say(f"Result: {json.dumps(task.result, ensure_ascii=False)}")


def _find_by_id_prefix(id: str) -> Task:
    digits = id.strip().replace("-", "")
    if not re.fullmatch(r"[0-9a-fA-F]{8,32}", digits):
        raise CommandError(f"Give a task's id, or its first eight characters; got {id[:50]!r}.")
    found = list(Task.objects.filter(pk__range=id_range(digits))[:2])
    if len(found) != 1:
        raise CommandError(f"{'Several tasks have' if found else 'No task has'} an id like {id}.")
    return found[0]
