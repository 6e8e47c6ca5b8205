"""Acts on the rows that are selected in a list. Nothing can be approved this way.

A GET lists the rows that the action applies to, and says what it would do. That page posts them
with `confirmed`, and only then is anything done.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse

from agentops.accounts.callers import Caller, Permission
from agentops.console import rows
from agentops.console.decorators import staff_page
from agentops.console.forms import read_textarea
from agentops.console.views.task_actions import BUTTONS
from agentops.db.pagination import MAX_LIMIT
from agentops.engine.decisions import decide
from agentops.exceptions import Conflict, explain
from agentops.tasks import actions, consequences, family, rerun, selectors
from agentops.tasks.actions import Action
from agentops.tasks.models import LARGE_FIELDS
from agentops.web import as_shown
from approvals.models import Approval

Row = TypeVar("Row")

MAX_PROBLEMS_SHOWN = 3
MAX_OBSTACLES_SHOWN = 20
MAX_WAITING_CHECKED = 1000


@staff_page("GET", "POST", needs=Permission.OPERATE)
def act_on_tasks(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Pause, resume, cancel or rerun the selected tasks."""
    posted = request.POST or request.GET
    action = posted.get("action", "")
    if action not in BUTTONS:
        raise BadRequest(f"The action must be one of: {', '.join(BUTTONS)}.")
    tasks = selectors.visible_tasks(caller).filter(pk__in=_parse_ids(posted.getlist("task")))
    # One of them may have continued as new since the list was drawn.
    current = [family.current_id(task) for task in tasks.only("continued_as").select_related(None)]
    tasks = selectors.visible_tasks(caller).filter(pk__in=current)
    selected = list(tasks.defer(*LARGE_FIELDS).order_by("-created_at"))
    back = _list_url("tasks", posted)
    if "confirmed" in request.POST:
        perform, reason = BUTTONS[action].perform, posted.get("reason", "")
        _apply_to_rows(
            request,
            selected,
            lambda task: perform(caller, task.pk, reason),
            BUTTONS[action].bulk_message,
        )
        return redirect(back)
    eligible = [task for task in selected if action in actions.available(caller, task)]
    context = {
        "rows": rows.for_tasks(eligible),
        "preview": consequences.preview_cancel(eligible) if action == Action.CANCEL else None,
        "action": action,
        "left_out": len(selected) - len(eligible),
        "back": back,
        "back_query": posted.get("back", ""),
    }
    return render(request, "tasks/bulk.html", context)


@staff_page("GET", needs=Permission.OPERATE)
def rerun_waiting(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the tasks that wait for code and can run again, and say why the others cannot."""
    waiting = rerun.waiting_for_code(caller, request.GET.get("workflow", ""))
    eligible, obstacles = [], []
    for task in waiting[:MAX_WAITING_CHECKED]:
        if error := actions.why_not(caller, task, Action.RERUN):
            obstacles.append((task, explain(error)))
        else:
            eligible.append(task)
        if len(eligible) == MAX_LIMIT:
            break
    context = {
        "rows": rows.for_tasks(eligible),
        "action": Action.RERUN,
        "obstacles": obstacles[:MAX_OBSTACLES_SHOWN],
        "obstacle_count": len(obstacles),
        "remaining": max(waiting.count() - len(eligible) - len(obstacles), 0),
        "back": reverse("tasks", query=request.GET),
        "back_query": request.GET.urlencode(),
    }
    return render(request, "tasks/bulk.html", context)


@staff_page("GET", "POST", not_done="Nothing was rejected.")
def reject_approvals(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Reject the selected requests, all with the same comment."""
    posted, is_confirmed = request.POST or request.GET, "confirmed" in request.POST
    digests = _digests_by_id(posted.getlist("approval"))
    approvals = selectors.visible_approvals(caller).filter(pk__in=digests)
    selected = list(approvals.order_by("deadline"))
    back = _list_url("inbox", posted)
    comment = read_textarea(posted, "comment").strip()

    def reject(approval: Approval) -> None:
        digest, shown = digests[approval.pk], as_shown.record(approval, as_shown.Place.LIST)
        decide(caller, approval, "reject", digest=digest, comment=comment, shown=shown)

    if is_confirmed and comment:
        _apply_to_rows(request, selected, reject, "Rejected")
        return redirect(back)
    pending = [approval for approval in selected if approval.is_pending]
    problem = "Say why you reject them." if is_confirmed else ""
    context = {
        "rows": rows.for_requests(pending),
        "left_out": len(selected) - len(pending),
        "back": back,
        "back_query": posted.get("back", ""),
        "problem": problem,
    }
    return render(request, "approvals/bulk.html", context, status=422 if problem else 200)


def _apply_to_rows(
    request: HttpRequest, selected: Sequence[Row], act: Callable[[Row], object], done: str
) -> None:
    """Act on each row, and tell the user how many it worked for.

    Each row has a transaction of its own, so one that has changed meanwhile holds up no other.
    """
    problems = []
    for row in selected:
        try:
            act(row)
        except (ValidationError, PermissionDenied, Conflict) as error:
            problems.append(f"{row}: {explain(error)}")
    messages.success(request, f"{done}: {len(selected) - len(problems)} of {len(selected)}.")
    if problems:
        messages.error(request, " ".join(["Left as they were:", *problems[:MAX_PROBLEMS_SHOWN]]))


def _digests_by_id(checkboxes: list[str]) -> dict[UUID, str]:
    """Read the selection. Once confirmed, each id is followed by the digest that was shown."""
    ids, digests = [], []
    for value in checkboxes:
        id, _, digest = value.partition(" ")
        ids.append(id)
        digests.append(digest)
    return dict(zip(_parse_ids(ids), digests, strict=True))


def _parse_ids(ids: list[str]) -> list[UUID]:
    if len(ids) > MAX_LIMIT:
        raise BadRequest(f"Select up to {MAX_LIMIT} rows.")
    try:
        return [UUID(id) for id in ids]
    except ValueError:
        raise BadRequest("The selection is not one that the list gave out.") from None


def _list_url(url_name: str, posted: QueryDict) -> str:
    """Return the address of the list that the user came from, with its filters."""
    return reverse(url_name, query=QueryDict(posted.get("back", "")))
