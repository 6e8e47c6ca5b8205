"""What a change of policy would have meant for the latest calls."""

from functools import cache
from typing import Any

from agentops.guards import gate
from agentops.guards.declared_tools import DeclaredTool
from agentops.guards.facts import CallFacts
from agentops.guards.policy import lint, versions
from agentops.guards.policy.parser import parse_proposal
from agentops.guards.policy.versions import Version
from agentops.sdk import registry
from agentops.sdk.durations import format_duration
from agentops.sdk.tools import Tool
from agentops.tasks.models import Step, StepKind
from approvals.subjects import ChangedVerdict, PolicyPreview
from approvals.terms import Terms

CALLS = 1000
GATED = [StepKind.TOOL, StepKind.FALLBACK, StepKind.RETRY]


def preview(before: Version, source: str) -> PolicyPreview:
    """Both versions judge each call by the uses that came before it. Raises ValidationError."""
    warnings, after = lint.warnings(parse_proposal(source)), Version(before.number + 1, source)
    steps = Step.objects.filter(kind__in=GATED, undoes=None)
    steps = steps.select_related("task").defer("output", "task__input", "task__result")
    calls, differences, tool_of = 0, [], cache(registry.find_tool)
    for step in steps.order_by("-pk")[:CALLS].iterator(50):
        if (tool := tool_of(step.task.workflow, step.tool)) is None:
            continue
        calls += 1
        was, would_be = (_told(_judged(step, tool, version)) for version in (before, after))
        if was != would_be:
            task, summary = str(step.task_id), step.summary
            differences.append(
                ChangedVerdict(task=task, summary=summary, was=was, would_be=would_be)
            )
    return PolicyPreview(versions.diff(before.source, source), warnings, calls, differences)


def describe_terms(terms: Terms) -> str:
    """Whatever differs from the default."""
    usual = Terms()
    parts = {
        ", then ".join(map(str, terms.stages)): terms.stages != usual.stages,
        f"{terms.risk} risk": terms.risk != usual.risk,
        f"within {format_duration(terms.timeout)}": terms.timeout != usual.timeout,
        f"{format_duration(terms.undo_window)} to recall": bool(terms.undo_window),
    }
    return "; ".join(text for text, differs in parts.items() if differs)


def _judged(step: Step, tool: Tool[..., Any], version: Version) -> gate.Verdict:
    tool = tool.under(version) if isinstance(tool, DeclaredTool) else tool
    return gate.judge(version, CallFacts(step.task, step, tool, as_of=step.created_at))


def _told(verdict: gate.Verdict) -> str:
    terms = describe_terms(verdict.terms) if verdict.decision == "review" else ""
    facts = verdict.facts
    waiting = (
        each for each in verdict.limit_checks if each.limit.over == "wait" and each.limit.per
    )
    waits = not verdict.denials and not all(
        d.fits(d.used(facts.others, facts.as_of)) for d in waiting
    )
    return verdict.decision + f" ({terms})" * bool(terms) + ", after a wait" * waits
