"""Checks the apps and the installation. Each check yields a finding for what it has seen."""

from collections.abc import Iterator
from datetime import timedelta
from enum import StrEnum
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from agentops.accounts import available_checkers, first_admin, provider_groups, teams, tokens, users
from agentops.accounts.models import User
from agentops.agents.mcp_gateway import upstream_tools
from agentops.agents.model_tool import ModelTool
from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand
from agentops.guards import breakers, kill_switch
from agentops.guards.policy import lint, versions
from agentops.guards.policy.parser import parse
from agentops.health import alerts, latency, readiness
from agentops.notify import channels
from agentops.notify.models import Channel
from agentops.sdk import registry
from agentops.sdk.errors import InvalidArguments
from agentops.stack import valkey
from agentops.tasks import heartbeats, hosts, jobs, schedules, trace_settings
from approvals.models import Approval, Status
from approvals.terms import Terms
from audit import phrases, sealing
from audit.format import Invalid
from audit.models import Event
from audit.now import now
from audit.visibility import EVERYTHING

MAX_APPROVALS_CHECKED = 500
TOKEN_WARNING = timedelta(days=14)
SPANS_WARNING = timedelta(minutes=2)


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    ERROR = "error"


Finding = tuple[Level, str]


class Command(AgentOpsCommand):
    help = "Check the installation and the apps. Exits 1 on an error, and 0 on warnings alone."

    def handle(self, **_: Any) -> None:
        load_apps()
        findings = [*_check_apps(), *_check_installation()]
        for level, text in findings:
            self.say(f"{level:<8} {text}")
        if any(level == Level.ERROR for level, _ in findings):
            raise CommandError("Some of AgentOps is not working. See the errors above.")


def _check_apps() -> Iterator[Finding]:
    if not registry.declared_workflows():
        yield Level.WARNING, "No workflows are loaded. Name their modules in AGENTOPS_APPS."
    for name in schedules.declared():
        try:
            registry.workflows[name].signature.input({})
        except InvalidArguments as error:
            yield Level.WARNING, f"The schedule of {name} cannot start a task. {error}"
    for name, tool in sorted(registry.tools.items()):
        says_how_to_undo = tool.compensation or tool.irreversible or tool.compensates
        if tool.effect == "once" and not says_how_to_undo:
            advice = f"Give it a @{name}.compensate, or mark it irreversible=True."
            yield Level.WARNING, f"A rollback cannot undo {name}. {advice}"
        if isinstance(tool, ModelTool) and (problem := tool.why_unusable()):
            yield Level.WARNING, f"{name} cannot be asked: {problem}"


def _check_installation() -> Iterator[Finding]:
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        yield Level.ERROR, "The database is behind the code. Run `agentops migrate`."
        # The other checks read tables that may not exist yet.
        return
    yield Level.OK, "The database is up to date."
    yield from _check_servers()
    yield from _check_hosts()
    yield from _check_jobs_and_alerts()
    yield from _check_admins()
    try:
        provider_groups.read_mapping()
    except provider_groups.Unusable as error:
        yield Level.ERROR, f"Nobody can sign in through the provider. {error}"
    for token in tokens.valid_tokens().filter(expires_at__lt=now() + TOKEN_WARNING):
        yield Level.WARNING, f"The {token} expires on {token.expires_at:%Y-%m-%d}."
    for text in _control_warnings():
        yield Level.WARNING, text
    yield from _check_trail()
    yield from _check_tracing()
    for text in dict.fromkeys(_missing_checkers()):
        yield Level.WARNING, text
    for tool in latency.tool_latencies(EVERYTHING):
        if tool.is_tight:
            yield (
                Level.WARNING,
                f"{tool.name} takes {tool.p95:.1f} s at p95, of {tool.timeout:g} s.",
            )


def _check_servers() -> Iterator[Finding]:
    for is_ok, text in upstream_tools.check_servers():
        yield Level.OK if is_ok else Level.WARNING, text
    parts = readiness.check_parts()
    for part in parts.values():
        yield Level.OK if part.is_ok else Level.ERROR, part.detail
    if not parts["redis"].is_ok and (cause := valkey.why_unreachable(settings.REDIS_URL)):
        yield Level.ERROR, f"The connection to Redis failed: {cause}"


def _check_admins() -> Iterator[Finding]:
    if first_admin.is_needed():
        yield Level.WARNING, first_admin.NO_ADMIN
        return
    current = teams.current()
    if current and not any(current.is_overseer(admin.groups) for admin in users.active_admins()):
        yield (
            Level.WARNING,
            "No admin oversees all teams, so some users may be managed only on the server. "
            "Give an admin a group from the policy's `oversee`, with `agentops user set`.",
        )


def _check_hosts() -> Iterator[Finding]:
    for host, functions in hosts.declared().items():
        if not User.objects.filter(username=host, is_active=True).exists():
            advice = f"Run `agentops user add {host} --role agent`, and give it a token."
            yield Level.WARNING, f"Tools name the host {host}, which is no active user. {advice}"
        elif why := hosts.why_unserved(host, functions):
            yield Level.WARNING, why
        else:
            yield Level.OK, f"The host {host} serves all of its functions."


def _check_jobs_and_alerts() -> Iterator[Finding]:
    for failure in jobs.current_failures():
        since = f"{failure.since:%Y-%m-%d %H:%M:%S} UTC"
        yield (
            Level.ERROR,
            f"{failure} Since {since}, in the process {failure.process}: {failure.error}",
        )
    for alert in alerts.open_alerts(EVERYTHING):
        yield Level.WARNING, f"Alert {alert}"


def _check_tracing() -> Iterator[Finding]:
    if problem := trace_settings.current().problem:
        yield Level.WARNING, problem
    if trace_settings.current().is_on:
        from agentops.tracing.sending import backlog_age, has_begun

        if not has_begun():
            yield Level.WARNING, "No clock has sent spans yet. It needs the OTEL_ variables too."
        if (age := backlog_age()) > SPANS_WARNING:
            advice = "The clock's log says whether the collector takes them."
            yield Level.WARNING, f"Spans have been waiting for {phrases.duration(age)}. {advice}"


def _control_warnings() -> Iterator[str]:
    if halt := kill_switch.current():
        yield str(halt)
    if heartbeats.is_auto_approving():
        yield "AGENTOPS_AUTO_APPROVE is on, so no person reviews any call."
    if settings.AGENTOPS_SINGLE_PERSON:
        yield "AGENTOPS_SINGLE_PERSON is on, so one person can start a call and approve it."
    for breaker in breakers.open_breakers():
        yield f"The breaker of the {breaker.scope} {breaker.name} is open. {breaker.reason}"
    yield from (f"Policy: {warning}" for warning in lint.warnings(parse(versions.current().source)))
    for team in channels.unheard_teams(teams.current()):
        yield f"No channel is told of the work of {team}. Add one with `notify add --team {team}`."
    for channel in Channel.objects.all():
        last = channel.notices.filter(tries__gt=0).order_by("created_at").last()
        if last and last.error:
            yield f"The last notice to {channel} was not delivered. {last.error}"


def _missing_checkers() -> Iterator[str]:
    """Yield a warning for each kind of review that too few people could decide."""
    reviews = {"a call": Terms()}
    for rule in versions.current().policy.rules:
        if rule.stages:
            reviews[f'the rule "{rule.name}"'] = rule.terms
    for what, terms in reviews.items():
        if shortage := available_checkers.describe_shortage("reviewer", terms.seats()):
            yield f"Nobody can approve {what}. {shortage}"
    for team in teams.current().by_name:
        if shortage := available_checkers.describe_shortage("reviewer", Terms().seats(), team=team):
            yield f"Nobody can approve a call of {team}. {shortage}"
    pending = Approval.objects.filter(status=Status.PENDING).order_by("created_at")
    for approval in pending[:MAX_APPROVALS_CHECKED]:
        if shortage := available_checkers.describe_shortage_for(approval):
            yield f"Nobody can decide a pending request about {approval.tool}. {shortage}"


def _check_trail() -> Iterator[Finding]:
    try:
        sealing.require_our_key()
    except Invalid as error:
        yield Level.WARNING, str(error)
    long_ago = now() - settings.AUDIT_ARCHIVE_AFTER - timedelta(days=7)
    if Event.objects.filter(at__lt=long_ago).exists():
        yield (
            Level.WARNING,
            "Some events are past their time for archiving. Run `agentops audit archive` daily.",
        )
