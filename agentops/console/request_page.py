"""What a request's page shows, in the order of a reviewer's questions.

What exactly will happen, why am I asked, what has changed, is it right, and did it go through?
"""

from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from django.db.models import Case, F, Q, When
from django.db.models.lookups import LessThanOrEqual

from agentops.accounts import available_checkers
from agentops.accounts.callers import Caller
from agentops.accounts.models import User
from agentops.agents.plans import progress
from agentops.agents.plans.planner import PLAN_STEP_LABEL
from agentops.console import coding_display, rows, timeline
from agentops.console.filters import ApprovalFilter
from agentops.console.value_display import label_and_help
from agentops.engine.decisions import step_of
from agentops.guards.declared_tools import coding_kind
from agentops.sdk import registry
from agentops.sdk.files import MAX_FILES_SHOWN, files_in
from agentops.sdk.replies import MODEL_LABEL
from agentops.sdk.signature import Signature
from agentops.sdk.values import Json, digest
from agentops.sdk.values.tags import untagged
from agentops.tasks import conversations
from agentops.tasks.call_records import OUTPUT_BYTES
from agentops.tasks.call_states import CallDescription
from agentops.tasks.models import Step, Task
from agentops.tasks.plain_words import payee_argument, plain, plain_reasons
from approvals.checkers import checkable_by
from approvals.kinds import Kind
from approvals.models import Approval, Revision
from approvals.terms import Stage, describe_stages

CHECKERS_SHOWN = 10
EARLIER_STEPS_SHOWN = 10
MAX_RESULT_BYTES = 20_000
# These steps tell a reviewer nothing about the call.
UNINFORMATIVE_TOOLS = ["run.now", "run.sleep", "run.commit", "run.patched"]


@dataclass(frozen=True)
class ShownArgument:
    name: str
    label: str
    value: Json


@dataclass(frozen=True)
class Change:
    """One edit or reopening of a request."""

    # None if the engine reopened it.
    editor: User | None
    at: datetime
    # The old and the new form of each argument that differs.
    arguments: list[tuple[ShownArgument, ShownArgument]]
    new_reasons: list[str]
    # The old and the new stages, if they differ.
    stages: tuple[str, str] | None


@dataclass(frozen=True)
class EarlierStep:
    """Something that the task did before it asked."""

    step: Step
    # Set if it had an effect.
    call: CallDescription | None
    # None if it has none, or if that is too large to show here.
    result: Json
    answered_by: User | None


def context_for(approval: Approval, task: Task) -> dict[str, object]:
    """Return the template's context for a request that is about a step of a task."""
    step, args = step_of(approval), approval.args
    tool = registry.find_tool(task.workflow, approval.tool)
    signature = tool.signature if tool else None
    is_plan = step is not None and step.label == PLAN_STEP_LABEL
    plan = progress.for_proposed_plan(args["plan"]) if is_plan else progress.for_task(task)
    payee = payee_argument(args)
    workflow = registry.workflows.get(task.workflow)
    kind = coding_kind(tool)
    coding = coding_display.describe(kind, args, task.metadata) if kind else None
    names = [name for name in args if not (coding and name in coding.covers)]
    return {
        "task": task,
        "coding": coding,
        "step": step,
        "payee": _shown(payee, args, signature) if payee else None,
        "reasons": plain_reasons(approval),
        "arguments": [_shown(name, args, signature) for name in names],
        "documents": [*approval.step_subject.evidence, *files_in(untagged(args))][:MAX_FILES_SHOWN],
        "changes": _changes(approval, signature),
        "earlier_steps": _earlier_steps(task, approval),
        "prompt": timeline.agent_prompt(task),
        "description": workflow.description if workflow else "",
        "is_plan": is_plan,
        "progress": plan,
    }


def checkers(approval: Approval) -> list[str]:
    """Return the names of some of the people who can decide the request now."""
    return available_checkers.who_can_decide(approval)[:CHECKERS_SHOWN]


def onward(caller: Caller, approval: Approval, filters: ApprovalFilter) -> dict[str, object]:
    """Return the next request that the caller can decide, and how many there are.

    The inbox's filters are kept, so that a checker can clear one batch at a time.
    """
    mine = rows.with_urgency(filters.qs.filter(checkable_by(caller.checker))).order_by("urgency")
    own_place = rows.with_urgency(Approval.objects.filter(pk=approval.pk)).values("urgency")
    # Later ones come first, so that a request that they skipped does not keep returning.
    following = mine.filter(urgency__gte=own_place).first() or mine.first()
    return {"next_request": following, "remaining": mine.count()}


def _shown(name: str, args: dict[str, Json], signature: Signature | None) -> ShownArgument:
    label, _ = label_and_help(name, signature)
    return ShownArgument(name, label, args.get(name))


def _changes(approval: Approval, signature: Signature | None) -> list[Change]:
    """Compare each earlier form of the request with the next one, oldest first."""
    latest = Revision(args=approval.args, reasons=approval.reasons, stages=approval.stages)
    changes = []
    for old, new in pairwise([*approval.revisions.select_related("editor"), latest]):
        arguments = [
            (_shown(name, old.args, signature), _shown(name, new.args, signature))
            for name in old.args | new.args
            if digest(old.args.get(name)) != digest(new.args.get(name))
        ]
        # After an edit, the page's own list of reasons says it better.
        new_reasons = [] if old.editor else [plain(r) for r in new.reasons if r not in old.reasons]
        stages = (_stages_of(old), _stages_of(new)) if old.stages != new.stages else None
        changes.append(Change(old.editor, old.replaced_at, arguments, new_reasons, stages))
    return changes


def _stages_of(revision: Revision) -> str:
    return describe_stages(Stage(**stage) for stage in revision.stages)


def _earlier_steps(task: Task, approval: Approval) -> list[EarlierStep]:
    """Return the last steps of the task or its conversation before this one, oldest first."""
    own = Q(task=task, position__lt=approval.step_subject.step)
    if task.turn_number:
        turns = conversations.earlier_turns(task).values_list("pk", flat=True)
        steps = Step.objects.filter(own | Q(task__in=list(turns[:EARLIER_STEPS_SHOWN])))
    elif task.conversation:
        steps = Step.objects.filter(task__in=conversations.earlier_calls(task))
    else:
        steps = Step.objects.filter(own)
    steps = steps.exclude(label=MODEL_LABEL).exclude(tool__in=UNINFORMATIVE_TOOLS)
    short_result = Case(When(LessThanOrEqual(OUTPUT_BYTES, MAX_RESULT_BYTES), F("output")))
    newest_first = (
        steps.defer("input", "output")
        .annotate(result=short_result)
        .prefetch_related("approval__decisions__checker")
        .order_by("-pk")[:EARLIER_STEPS_SHOWN]
    )
    calls = timeline.calls_by_last_step(list(newest_first))
    return [
        EarlierStep(
            step, calls.get(step.pk), step.result if step.succeeded else None, _who_answered(step)
        )
        for step in reversed(list(newest_first))
    ]


def _who_answered(step: Step) -> User | None:
    """Return the person whose answer or supplied result is the step's output, if it is one's."""
    if not (step.succeeded and step.approval and step.approval.kind != Kind.CALL):
        return None
    decision = step.approval.closing_decision
    return decision.checker if decision and decision.result is not None else None
