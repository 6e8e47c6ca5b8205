"""What a change of policy would have meant for the latest calls."""

from functools import cache
from typing import Any

from agentops.guards import gate
from agentops.guards.call_facts import CallFacts
from agentops.guards.declared_tools import DeclaredTool
from agentops.guards.policy import access_changes, lint, versions
from agentops.guards.policy.parser import parse_proposal
from agentops.guards.policy.versions import Version
from agentops.guards.wording import VerdictNote
from agentops.sdk import registry
from agentops.sdk.tools import Tool
from agentops.tasks.models import Step, StepKind
from approvals.subjects import ChangedVerdict, PolicyPreview
from approvals.terms import Risk, Stage, Terms
from audit import phrases
from audit.messages import Joint, joined
from audit.visibility import NO_TEAM

MAX_CALLS = 1000
GATED_KINDS = [StepKind.TOOL, StepKind.FALLBACK, StepKind.RETRY]
DECISIONS = {
    "allow": VerdictNote.VERDICT_ALLOW,
    "review": VerdictNote.VERDICT_REVIEW,
    "deny": VerdictNote.VERDICT_DENY,
}
UNUSUAL_RISKS: dict[str, VerdictNote] = {
    Risk.LOW: VerdictNote.TERMS_LOW_RISK,
    Risk.HIGH: VerdictNote.TERMS_HIGH_RISK,
}


def preview(before: Version, source: str) -> PolicyPreview:
    """Return what would change if `source` replaced the policy. Raises ValidationError.

    Both versions judge each recent call, by the uses that came before that call.
    """
    warnings = lint.warnings(parse_proposal(source))
    after = Version(before.number + 1, source)
    teams = before.policy.all_teams, after.policy.all_teams
    warnings += access_changes.warnings(*teams)
    steps = Step.objects.filter(kind__in=GATED_KINDS, undoes=None, copy_of=None)
    steps = steps.filter(task__dry_run_of=None)
    steps = steps.select_related("task").defer("output", "task__input", "task__result")
    find_tool = cache(registry.find_tool)
    calls, differences = 0, []
    for step in steps.order_by("-pk")[:MAX_CALLS].iterator(50):
        if (tool := find_tool(step.task.workflow, step.tool)) is None:
            continue
        calls += 1
        was = _describe_verdict(_judge(step, tool, before))
        would_be = _describe_verdict(_judge(step, tool, after))
        if was != would_be:
            task, summary = str(step.task_id), step.summary
            differences.append(
                ChangedVerdict(task=task, summary=summary, was=was, would_be=would_be)
            )
    diff = versions.diff(before.source, source)
    return PolicyPreview(diff, warnings, calls, differences, access_changes.compare(*teams))


def describe_terms(terms: Terms) -> str:
    """Return in words how the terms of a review differ from the default."""
    usual, parts = Terms(), []
    if terms.stages != usual.stages:
        parts.append(joined(map(_describe_stage, terms.stages), Joint.ONE_AFTER_ANOTHER))
    if terms.risk in UNUSUAL_RISKS:
        parts.append(UNUSUAL_RISKS[terms.risk]())
    if terms.timeout != usual.timeout:
        parts.append(VerdictNote.TERMS_TIMEOUT(duration=phrases.duration_message(terms.timeout)))
    if terms.undo_window:
        window = phrases.duration_message(terms.undo_window)
        parts.append(VerdictNote.TERMS_UNDO_WINDOW(duration=window))
    return joined(parts, Joint.CLAUSES)


def _describe_stage(stage: Stage) -> str:
    if stage.group:
        return VerdictNote.TERMS_VOTES_OF_GROUP(count=stage.count, group=stage.group)
    return VerdictNote.TERMS_VOTES_OF_ANYONE(count=stage.count)


def _judge(step: Step, tool: Tool[..., Any], version: Version) -> gate.Verdict:
    tool = tool.under(version) if isinstance(tool, DeclaredTool) else tool
    facts = CallFacts(step.task, step, tool, as_of=step.created_at)
    verdict = gate.judge(version, facts)
    # Under this version, such a task would have been started for the team that may make the call.
    teams, workflow = version.policy.all_teams, registry.workflows.get(step.task.workflow)
    if (workflow and workflow.is_built_in) or teams.may_use(
        teams.of_tool(tool.name), NO_TEAM, step.task.workflows
    ):
        verdict.denials.pop(gate.OTHER_TEAM, None)
    return verdict


def _describe_verdict(verdict: gate.Verdict) -> str:
    """Return the verdict in words, such as "review (high risk), after a wait"."""
    text = DECISIONS[verdict.decision]()
    if verdict.decision == "review" and (terms := describe_terms(verdict.terms)):
        text = VerdictNote.VERDICT_WITH_TERMS(terms=terms)
    if not verdict.denials and _would_wait(verdict):
        text = VerdictNote.VERDICT_AFTER_A_WAIT(verdict=text)
    return text


def _would_wait(verdict: gate.Verdict) -> bool:
    facts = verdict.facts
    return any(
        not check.fits(check.used(facts.others, facts.as_of))
        for check in verdict.limit_checks
        if check.limit.over == "wait" and check.limit.per
    )
