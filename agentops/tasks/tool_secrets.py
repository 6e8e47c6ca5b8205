"""Finds the secrets that the app's own tools produced. Only these mask an effect's arguments.

Anyone else could put a payee under a name such as `token`, to hide it from the trail. So a secret
counts only if it was in a tool's result before it was in anything that the task had been given.
This is worked out from the stored steps, so a replay finds the same secrets.
"""

from collections.abc import Collection

from agentops.sdk import registry
from agentops.sdk.values import Json
from agentops.tasks import conversations, family
from agentops.tasks.models import Step, StepKind, Task, load_steps
from approvals.kinds import Choice
from approvals.models import Decision
from audit.redact import quoted_forms, secret_values
from audit.text import keys_and_values


class ToolSecrets:
    """Reads each of a task's steps once. An execution goes on adding to the list of steps."""

    def __init__(self, steps: list[Step], *, inherits: bool = True) -> None:
        self._steps = steps
        self._inherits = inherits
        self._steps_read = 0
        self._found: set[str] = set()
        # Every text that someone other than a tool may have chosen.
        self._given: set[str] = set()
        self._has_begun = False

    def find(self, task: Task, names: Collection[str]) -> set[str]:
        """Return the secrets so far. `names` are the names that the app redacts."""
        if not self._has_begun:
            self._begin(task, names)
        for step in self._steps[self._steps_read :]:
            if step is self._steps[-1] and not step.is_finished:
                break
            self._read(task, step, names)
            self._steps_read += 1
        return self._found

    def _begin(self, task: Task, names: Collection[str]) -> None:
        self._found.update(task.inheritance.tool_secrets)
        self._note_given(task.metadata)
        if self._inherits and task.turn_number:
            self._read_earlier_turns(task, names)
        # The input is noted only after this, because that is how a parent hands its secrets on.
        if self._inherits and task.parent_id and any(map(self._is_new, task.known_secrets)):
            parent = Task.objects.get(pk=task.parent_id)
            earlier = load_steps(parent.steps.filter(position__lt=task.spawned_at))
            self._found |= ToolSecrets(earlier).find(parent, names)
        self._note_given(task.input)
        self._has_begun = True

    def _read(self, task: Task, step: Step, names: Collection[str]) -> None:
        if step.tool == "run.join":
            if step.succeeded and task.known_secrets:
                self._read_children(task, step, names)
            return
        if step.is_batch and step.succeeded and task.known_secrets:
            self._read_lines(step, names)
        self._note_given(step.input)
        if _is_result_of_a_tool(task, step):
            secrets = list(filter(self._is_new, secret_values(step.output, names)))
            if secrets and _may_be_from_a_person(task, step):
                self._note_given(step.output)
            else:
                self._found.update(form for secret in secrets for form in quoted_forms(secret))
        elif step.tool not in ("run.now", "run.spawn"):
            # Nobody chooses a time or a task's id, and either may contain a PIN by chance.
            self._note_given(step.output)

    def _read_earlier_turns(self, task: Task, names: Collection[str]) -> None:
        for turn in conversations.earlier_turns(task).defer("result", "report").reverse():
            self._note_given([turn.metadata, turn.input])
            for step in load_steps(turn.steps.all()):
                self._read(turn, step, names)

    def _read_children(self, task: Task, join: Step, names: Collection[str]) -> None:
        ids = family.latest_runs(join.input["children"])
        for child in task.children.filter(pk__in=ids).defer("result", "report"):
            if any(map(self._is_new, child.known_secrets)):
                child_secrets = ToolSecrets(load_steps(child.steps.all()), inherits=False)
                self._found |= set(filter(self._is_new, child_secrets.find(child, names)))

    def _read_lines(self, batch: Step, names: Collection[str]) -> None:
        steps = Step.objects.filter(task__line__batch=batch.output["batch"])
        for step in steps.select_related("task").order_by("pk"):
            if secret_values(step.output, names):
                self._read(step.task, step, names)

    def _note_given(self, value: Json) -> None:
        self._given.update(map(_simplified, keys_and_values(value)))

    def _is_new(self, secret: str) -> bool:
        if secret in self._found:
            return False
        forms = set(map(_simplified, quoted_forms(secret)))
        return not any(form in text for form in forms for text in self._given)


def _simplified(text: str) -> str:
    """Drop what a tool often tidies in a value that it echoes: case, spaces and hyphens."""
    return text.casefold().replace(" ", "").replace("-", "")


def _is_result_of_a_tool(task: Task, step: Step) -> bool:
    # An outside agent reports its own result, whatever the name of its tool.
    tool = None if task.tool else registry.tools.get(step.tool)
    is_the_apps = tool is not None and not tool.is_built_in
    return is_the_apps and step.succeeded and step.kind != StepKind.ESCALATION


def _may_be_from_a_person(task: Task, step: Step) -> bool:
    """Whether a person may have typed this result, when they said that the call had happened."""
    if step.tries:
        said = Decision.objects.filter(approval=step.approval_id, choice=Choice.HAPPENED)
        if step.approval_id is None or not said.exists():
            return False
        late = step.late_success()
        return late is None or late.late_output != step.output
    if task.rerun_of_id:
        earlier = Step.objects.filter(task=task.rerun_of_id, position=step.position)
        original = earlier.select_related("task").first()
        if original and original.output == step.output:
            return _may_be_from_a_person(original.task, original)
    # A repeat takes over the choosers of the task whose result it shares.
    return step.is_repeat and not Task.objects.filter(pk=task.pk, choosers=[]).exists()
