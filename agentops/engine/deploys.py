"""Keeps people from approving a call that the deployed code no longer makes.

1. A task that starts to wait is stamped with the version of the code that got it there.
2. Once all live workers agree on another version, the clock's `WakeChangedTasks` wakes the task.
3. Its worker replays it as usual. If the calls are the same, the task waits on, with a new stamp.
4. Otherwise it waits for code, and `handle_difference` withdraws its request.

While the workers disagree, nothing is woken or withdrawn, because either of them may be right.
Workers that are all older than a task's stamp do not count either: the new one may be restarting.
"""

from django.db import transaction
from django.db.models import Q

from agentops.tasks import code_versions, family
from agentops.tasks.code_versions import Code
from agentops.tasks.job_conditions import NOW, Condition
from agentops.tasks.models import Task, WaitingFor
from agentops.tasks.queue import Lane, wake_sleeping
from agentops.tasks.wording import Withdrawal
from approvals import requests
from approvals.kinds import Kind
from approvals.models import Approval, Status

# So many woken tasks are in the queue at most, which bounds how long new work can wait for them.
MAX_CHECKS_AT_ONCE = 40
# A task that waits for anything else has no request that could be approved by mistake.
CHECKED_WAITS = [WaitingFor.APPROVAL, WaitingFor.PERSON, WaitingFor.CHILDREN, WaitingFor.CODE]
WITHDRAWN_KINDS = [Kind.CALL, Kind.QUESTION]
# A worker keeps its code for as long as it keeps its name.
LIVE_WORKERS = f"""
    SELECT array_agg(name ORDER BY name) FROM tasks_heartbeat
    WHERE part = 'worker' AND expires_at > {NOW}
"""


class WakeChangedTasks:
    """The clock's job. Between deploys it sleeps."""

    def __init__(self) -> None:
        # The workers for whose code every task has been checked.
        self.checked_for: list[Code] = []
        self.is_checking = False
        self.has_work = Condition(changes=LIVE_WORKERS, is_due=lambda moment: self.is_checking)

    def __call__(self) -> None:
        workers = code_versions.of_live_workers()
        if workers and workers != self.checked_for:
            self.checked_for = [] if _wake_unchecked_tasks(workers) else workers
        self.is_checking = bool(workers) and workers != self.checked_for


def stamp(task: Task) -> None:
    """Note that this process's code has judged the task. The caller saves it."""
    task.code_version = code_versions.own.version_of(task.workflow)
    task.code_loaded_at = code_versions.own.loaded_at


def handle_difference(task: Task, *, may_withdraw: bool) -> None:
    """Act on a locked task that this worker's code cannot go on with. The caller saves it.

    If the old code comes back, the task asks again. A batch keeps its request and its votes, since
    some of its lines may have been sent, and `why_not_approve` guards it instead.
    """
    workers = [code_versions.own, *code_versions.of_live_workers()]
    version = code_versions.agreed_version(workers, task.workflow)
    are_newer = [_is_newer(each, task) for each in workers]
    is_from_one_of_them = any(each.loaded_at == task.code_loaded_at for each in workers)
    if version is None or not (any(are_newer) or is_from_one_of_them):
        # The other code may be right. Without a version, the clock has the task checked again.
        task.code_version = ""
    # With the same version, the cause is a library or a passing error. Only a restart is a deploy.
    elif version != task.code_version or all(are_newer):
        stamp(task)
        pending = Approval.objects.filter(task=task.pk, status=Status.PENDING)
        for approval in pending.filter(kind__in=WITHDRAWN_KINDS) if may_withdraw else ():
            requests.withdraw(approval.pk, Withdrawal.CALL_IS_OUTDATED())


def _is_newer(code: Code, task: Task) -> bool:
    """Whether this code was loaded after that of the task's stamp."""
    if code.loaded_at is None:
        return False
    return task.code_loaded_at is None or code.loaded_at > task.code_loaded_at


def why_not_approve(approval: Approval) -> str:
    """Return why a change of code keeps a pending request from being approved, or else ""."""
    if not (approval.is_pending and approval.task and approval.kind in (Kind.CALL, Kind.BATCH)):
        return ""
    tasks = Task.objects.only("waiting_for", "differs_at", "parent", "spawned_at", "ending")
    task = tasks.get(pk=approval.task)
    if approval.is_batch and task.is_stranded:
        return Withdrawal.BATCH_IS_OUTDATED()
    # A task that is ending asks only about undoing, which its parent's code has no say in.
    is_outdated = not task.ending and family.is_no_longer_started(task)
    return Withdrawal.ANCESTOR_IS_OUTDATED() if is_outdated else ""


@transaction.atomic
def _wake_unchecked_tasks(workers: list[Code]) -> bool:
    """Wake the oldest tasks that these workers have yet to check, and return whether any exist."""
    waiting = Task.objects.filter(waiting_for__in=CHECKED_WAITS, tool="", line_number=None)
    unchecked = waiting.filter(_has_other_version(workers)).order_by("created_at")
    # Those that were woken earlier keep their places here until they have been checked.
    ids = list(unchecked.values_list("pk", flat=True)[:MAX_CHECKS_AT_ONCE])
    wake_sleeping(unchecked.filter(pk__in=ids), to_queue=Lane.LOW)
    return bool(ids)


def _has_other_version(workers: list[Code]) -> Q:
    """Return the condition for the tasks that these workers agree about, and have yet to check."""
    known = {workflow for each in workers for workflow in each.versions}
    # A workflow that no worker has is left alone. Its app may only be missing from the settings.
    other = Q(pk__in=[])
    for workflow in known:
        if version := code_versions.agreed_version(workers, workflow):
            other |= Q(workflow=workflow) & ~Q(code_version=version)
    loaded_at = code_versions.last_loaded_at(workers)
    is_not_newer = Q(code_loaded_at=None) | Q(code_loaded_at__lte=loaded_at) if loaded_at else Q()
    return other & is_not_newer
