"""Plays the demo's morning: starts the tasks in `scenes`, and decides them as the demo's users.

The workers run the tasks, as they do any others. Each round looks at every storyline's scene:

1. Start its task, unless that exists already.
2. Make the scene's moves on each request that the task has opened.
3. If the task has ended, or is left to a visitor, go on to the next scene.

When all are over, a change of the policy is proposed.

No progress is stored. It is read from the tasks and their requests, so after a restart the morning
goes on where it was, and a morning that is over does nothing.
"""

import time
from contextlib import suppress

from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction

from agentops.accounts.users import SERVICE_NAME
from agentops.demo import scenes, script
from agentops.demo.people import MAKER, acting_as
from agentops.demo.scenes import Move, Scene
from agentops.engine.decisions import decide
from agentops.exceptions import Conflict
from agentops.guards import change_requests
from agentops.guards.policy import versions
from agentops.tasks import family
from agentops.tasks.models import Task, WaitingFor
from agentops.tasks.submit import submit
from agentops.web import as_shown
from approvals.kinds import Kind
from approvals.models import Approval, Decision, Status

ROUND_SECONDS = 0.2
# A visitor may have been quicker, or have changed the users or the policy.
REFUSALS = (Conflict, PermissionDenied, ValidationError)


class Morning:
    """The scenes that are not known to be over."""

    def __init__(self) -> None:
        # A real model would cost money unasked, and its calls must not be approved unread.
        conversations = [] if script.real_model() else [scenes.CONVERSATION]
        self.storylines = [list(each) for each in (*scenes.STORYLINES, *conversations)]

    def play(self) -> None:
        """Play to the end."""
        while not self.play_round():
            time.sleep(ROUND_SECONDS)

    def play_round(self) -> bool:
        """Do all that can be done without waiting. Returns whether the morning is over."""
        for storyline in self.storylines:
            while storyline and _play_scene(storyline[0]):
                storyline.pop(0)
        if any(self.storylines):
            return False
        # It comes last, so that its preview has the morning's calls to compare.
        _propose_policy()
        return True


def task_of(scene: Scene) -> Task | None:
    """Return the scene's task, and start it if need be. None means that it may not be started."""
    # In single-person mode the service user is the submitter, and that mode may come and go.
    started = Task.objects.filter(submitted_by__username__in=[MAKER, SERVICE_NAME])
    if task := started.filter(idempotency_key=scene.key).first():
        return task
    try:
        return submit(
            acting_as(MAKER),
            scene.workflow,
            scene.input,
            idempotency_key=scene.key,
            conversation=scene.conversation,
        )
    except PermissionDenied:
        return None


def _play_scene(scene: Scene) -> bool:
    """Make the scene's moves that are due, and return whether the scene is over."""
    task = task_of(scene)
    if task is None or task.is_final or task.waiting_for == WaitingFor.PAUSE:
        return True
    task_ids = [each.pk for each in (task, *family.descendants(task))]
    # Read before the decisions, so that the decision which led to a request is seen with it.
    pending = list(Approval.objects.filter(task__in=task_ids, status=Status.PENDING))
    decisions = Decision.objects.filter(approval__task__in=task_ids)
    planned = {(move.tool, move.choice) for move in scene.moves}
    if not planned.issuperset(decisions.values_list("approval__tool", "choice")):
        # A visitor has taken the task another way, so the rest of it is theirs.
        return True
    decided = [_make_moves(scene, request) for request in pending]
    return not all(decided)


def _make_moves(scene: Scene, request: Approval) -> bool:
    """Decide a request as the scene says. Returns False if it is left to a visitor."""
    moves = [move for move in scene.moves if (move.kind, move.tool) == (request.kind, request.tool)]
    if not moves:
        return False
    # All or none: a stop between an approval and its recall would let the payment go out.
    with suppress(*REFUSALS), transaction.atomic():
        if not request.decisions.exists():
            for move in moves:
                request = _make_move(move, request)
    return not Approval.objects.get(pk=request.pk).is_pending


def _make_move(move: Move, request: Approval) -> Approval:
    return decide(
        acting_as(move.person),
        request,
        move.choice,
        digest=request.digest,
        comment=move.comment,
        args=move.args,
        shown=as_shown.record(request, as_shown.Place.ELSEWHERE),
        results=[] if move.answer is None else [move.answer],
    )


def _propose_policy() -> None:
    """Ask an operator for the morning's change of the policy, unless that was asked before."""
    earlier = Approval.objects.filter(kind=Kind.CHANGE).values_list("context", flat=True)
    was_asked = any(context.get("reason") == scenes.POLICY_REASON for context in earlier)
    # In single-person mode a proposal takes effect at once.
    if was_asked or settings.AGENTOPS_SINGLE_PERSON:
        return
    source = versions.current().source.replace(*scenes.POLICY_EDIT)
    with suppress(*REFUSALS):
        change_requests.propose_policy(acting_as(MAKER), source, scenes.POLICY_REASON)
