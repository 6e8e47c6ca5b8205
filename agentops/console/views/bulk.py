"""Acting on selected rows, after a page that lists and counts them. Nothing approves in bulk."""

from collections.abc import Callable, Sequence
from typing import TypeVar
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse

from agentops.accounts.callers import Caller, Permission
from agentops.console.decorators import staff_page
from agentops.console.views.inbox import with_makers
from agentops.console.views.task_actions import ACTIONS
from agentops.db.pagination import MAX_LIMIT
from agentops.engine.decisions import decide
from agentops.exceptions import Conflict, explain
from agentops.tasks import actions, selectors
from agentops.tasks.models import LARGE_FIELDS

Row = TypeVar("Row")

DONE = {"pause": "Paused", "resume": "Resumed", "cancel": "Cancelled", "abandon": "Cancelled"}
MAX_PROBLEMS_SHOWN = 3


@staff_page("POST", needs=Permission.OPERATE)
def tasks(request: HttpRequest, caller: Caller) -> HttpResponse:
    form = request.POST
    if (action := form.get("action", "")) not in DONE:
        raise BadRequest(f"The action must be one of: {', '.join(DONE)}.")
    selected = (
        selectors.visible_tasks(caller)
        .defer(*LARGE_FIELDS)
        .filter(pk__in=_ids(form.getlist("task")))
    )
    chosen, back = list(selected.order_by("-created_at")), _back("tasks", form)
    if "confirmed" in form:
        act = ACTIONS[action][0]
        _each(
            request, chosen, lambda task: act(caller, task.pk, form.get("reason", "")), DONE[action]
        )
        return redirect(back)
    fit = [
        task for task in chosen if not task.is_final and action in actions.available(caller, task)
    ]
    context = {"tasks": fit, "action": action, "left_out": len(chosen) - len(fit), "back": back}
    return render(request, "tasks/bulk.html", context)


@staff_page("POST")
def reject(request: HttpRequest, caller: Caller) -> HttpResponse:
    form = request.POST
    # Each with the digest that its row showed.
    picks = [each.partition(" ") for each in form.getlist("approval")]
    digests = dict(zip(_ids([id for id, _, _ in picks]), (pick[2] for pick in picks), strict=True))
    chosen = list(selectors.visible_approvals(caller).filter(pk__in=digests).order_by("deadline"))
    back, comment = _back("inbox", form), form.get("comment", "").replace("\r\n", "\n").strip()
    if "confirmed" in form and comment:
        _each(
            request,
            chosen,
            lambda each: decide(caller, each, "reject", digest=digests[each.pk], comment=comment),
            "Rejected",
        )
        return redirect(back)
    fit = [each for each in chosen if each.is_pending]
    context = {
        "rows": with_makers(fit),
        "left_out": len(chosen) - len(fit),
        "back": back,
        "problem": "Say why you reject them." if "confirmed" in form else "",
    }
    return render(
        request, "approvals/bulk.html", context, status=422 if context["problem"] else 200
    )


def _each(
    request: HttpRequest, rows: Sequence[Row], act: Callable[[Row], object], done: str
) -> None:
    """Each in its own transaction, so that one which has moved on holds up no other."""
    problems = []
    for row in rows:
        try:
            act(row)
        except (ValidationError, PermissionDenied, Conflict) as error:
            problems.append(f"{row}: {explain(error)}")
    messages.success(request, f"{done}: {len(rows) - len(problems)} of {len(rows)}.")
    if problems:
        messages.error(request, " ".join(["Left as they were:", *problems[:MAX_PROBLEMS_SHOWN]]))


def _ids(given: list[str]) -> list[UUID]:
    if len(given) > MAX_LIMIT:
        raise BadRequest(f"Select up to {MAX_LIMIT} rows.")
    try:
        return [UUID(each) for each in given]
    except ValueError:
        raise BadRequest("The selection is not one that the list gave out.") from None


def _back(page: str, form: QueryDict) -> str:
    return reverse(page, query=QueryDict(form.get("back", "")))
