"""Starting scheduled workflows. Each slot fires at most once, however many clocks there are."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext

from agentops.accounts import teams
from agentops.accounts.callers import Caller, Permission, clean_reason
from agentops.exceptions import NotFound
from agentops.sdk import registry
from agentops.sdk.cron import Cron
from agentops.tasks import errors, jobs, ownership
from agentops.tasks.models import FINAL, LARGE_FIELDS, Schedule, State, Task
from agentops.tasks.submit import save_and_queue
from audit import phrases, trail
from audit.actors import SYSTEM
from audit.messages import translated
from audit.now import now
from audit.visibility import Visibility, team_field


@dataclass(frozen=True)
class ScheduleSummary:
    """A schedule as operators see it."""

    workflow: str
    cron: Cron
    pause: str
    next_at: datetime | None
    last: Task | None


def declared() -> dict[str, Cron]:
    """Return the schedule of each workflow that has one, by the workflow's name."""
    return {name: w.schedule for name, w in sorted(registry.workflows.items()) if w.schedule}


def summaries(visible: Visibility) -> list[ScheduleSummary]:
    """Return a summary of each schedule of these teams."""
    pauses, moment = dict(Schedule.objects.values_list("workflow", "pause")), now()
    return [
        ScheduleSummary(
            name,
            cron,
            pauses.get(name, ""),
            None if pauses.get(name) else cron.next_after(moment),
            _latest_first(name).filter(visible.condition()).first(),
        )
        for name, cron in _declared_by(visible).items()
    ]


def _declared_by(visible: Visibility) -> dict[str, Cron]:
    owner = teams.current().of_workflow
    return {name: cron for name, cron in declared().items() if owner(name) in visible}


class SlotWatch:
    """Tells the clock when to call `fire_due`, without a query."""

    def __init__(self) -> None:
        # No schedule has a slot after the first of these moments and before the second.
        self.gap: tuple[datetime, datetime] | None = None

    def has_slot_come(self, moment: datetime) -> bool:
        """Return whether a slot may have come since the last call."""
        if self.gap and self.gap[0] <= moment < self.gap[1]:
            return False
        slots = [cron.next_after(moment) for cron in declared().values()]
        self.gap = (moment, min(slots)) if slots else None
        return bool(slots)


def fire_due() -> None:
    """Start a task for each schedule whose slot has come."""
    if not (crons := declared()):
        return
    stored, moment = Schedule.objects.in_bulk(), now()

    def fire_if_due(name: str) -> None:
        cron, known = crons[name], stored.get(name)
        # After downtime this passes over all but the last slot.
        slot = cron.latest(moment)
        if not known or known.cron != str(cron) or (slot > known.through and not known.pause):
            _fire(name, cron, slot)

    jobs.handle_each({f"the schedule of {name}": partial(fire_if_due, name) for name in crons})


@transaction.atomic
def set_paused(caller: Caller, name: str, paused: bool, reason: str = "") -> ScheduleSummary:
    """Pause or resume a schedule, and return its summary. Raises NotFound."""
    caller.require(Permission.OPERATE)
    reason = clean_reason(reason, required=False)
    if name not in (crons := _declared_by(caller.own_teams)):
        hint = translated(phrases.suggestion(name[:100], crons))
        refusal = gettext("There is no schedule {name!r}. {hint}")
        raise NotFound(refusal.format(name=name[:100], hint=hint))
    schedule = _lock(name, crons[name])
    if paused != bool(schedule.pause):
        # The slots that passed during a pause are not made up for.
        schedule.through = now()
        schedule.pause = errors.paused_by(caller.actor.name, reason) if paused else ""
        schedule.save()
        action = "schedule.paused" if paused else "schedule.resumed"
        body = {"workflow": name, "reason": reason} | team_field(caller.teams.of_workflow(name))
        trail.append(action, caller.actor, body)
    return next(summary for summary in summaries(caller.own_teams) if summary.workflow == name)


@transaction.atomic
def _fire(name: str, cron: Cron, slot: datetime) -> None:
    jobs.limit_lock_waits()
    schedule = _lock(name, cron)
    if schedule.pause or slot <= schedule.through:
        return
    schedule.through = slot
    schedule.save()
    workflow, earlier = registry.workflows[name], _latest_first(name)
    team = ownership.team_of_workflow(teams.current(), name)
    if not workflow.overlap and (running := earlier.exclude(state__in=FINAL).first()):
        body = {"workflow": name, "slot": slot.isoformat(), "reason": f"{running} is still open."}
        trail.append("schedule.skipped", SYSTEM, body | team_field(team))
        return
    task = Task(workflow=name, team=team, input=workflow.signature.input({}), slot=slot)
    with_result = earlier.filter(state=State.COMPLETED, continued_as=None)
    # The workflow may have been another team's, whose result this task must not be given.
    task.previous = with_result.filter(Visibility.of(team).condition()).first()
    save_and_queue(task, slot=slot.isoformat())


def _lock(name: str, cron: Cron) -> Schedule:
    """Lock the schedule's row and return it, after storing a new or changed cron.

    Such a schedule starts now, and not with a slot from before it existed.
    """
    defaults = {"cron": str(cron), "through": now()}
    schedule, _ = Schedule.objects.select_for_update().get_or_create(
        workflow=name, defaults=defaults
    )
    if schedule.cron != str(cron):
        schedule.cron, schedule.through = str(cron), max(schedule.through, now())
        schedule.save()
    return schedule


def _latest_first(name: str) -> QuerySet[Task]:
    tasks = Task.objects.filter(workflow=name, slot__isnull=False)
    return tasks.defer(*LARGE_FIELDS).order_by("-slot", "-created_at")
