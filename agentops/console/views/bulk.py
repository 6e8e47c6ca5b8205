"""Acts on the rows that are selected in a list. Nothing can be approved this way.

A GET lists the rows that the action applies to, and says what it would do. That page posts them
with `confirmed`, and only then is anything done.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext, gettext_lazy, ngettext_lazy

from agentops.accounts.callers import Caller, Permission
from agentops.console import rows
from agentops.console.decorators import staff_page
from agentops.console.forms import read_textarea
from agentops.console.views.task_actions import CANCEL_WITHOUT_UNDO, button_for
from agentops.db.pagination import MAX_LIMIT
from agentops.engine.decisions import decide
from agentops.exceptions import Conflict, explain
from agentops.tasks import actions, consequences, family, rerun, selectors
from agentops.tasks.actions import Action
from agentops.tasks.models import LARGE_FIELDS, Task
from agentops.web import as_shown
from approvals.kinds import Choice
from approvals.models import Approval
from audit import phrases
from audit.messages import translated

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

Row = TypeVar("Row")

MAX_PROBLEMS_SHOWN = 3
MAX_OBSTACLES_SHOWN = 20
MAX_WAITING_CHECKED = 1000


@dataclass(frozen=True)
class PageWords:
    """What the page that asks for a confirmation calls its action."""

    title: "StrOrPromise"
    # With the placeholder `count`.
    proposal: "StrOrPromise"
    nothing_to_do: "StrOrPromise"


PAGE_WORDS: dict[str, PageWords] = {
    Action.PAUSE: PageWords(
        gettext_lazy("Pause tasks"),
        ngettext_lazy("Pause {count} task", "Pause {count} tasks", "count"),
        gettext_lazy("There is nothing to pause."),
    ),
    Action.RESUME: PageWords(
        gettext_lazy("Resume tasks"),
        ngettext_lazy("Resume {count} task", "Resume {count} tasks", "count"),
        gettext_lazy("There is nothing to resume."),
    ),
    Action.CANCEL: PageWords(
        gettext_lazy("Cancel tasks"),
        ngettext_lazy("Cancel {count} task", "Cancel {count} tasks", "count"),
        gettext_lazy("There is nothing to cancel."),
    ),
    Action.RERUN: PageWords(
        gettext_lazy("Run tasks again"),
        ngettext_lazy("Run {count} task again", "Run {count} tasks again", "count"),
        gettext_lazy("There is nothing to run again."),
    ),
}
PAGE_WORDS[CANCEL_WITHOUT_UNDO] = PAGE_WORDS[Action.CANCEL]


@staff_page("GET", "POST", needs=Permission.OPERATE)
def act_on_tasks(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Pause, resume, cancel or rerun the selected tasks."""
    posted = request.POST or request.GET
    action = posted.get("action", "")
    button = button_for(action)
    tasks = selectors.visible_tasks(caller).filter(pk__in=_parse_ids(posted.getlist("task")))
    # One of them may have continued as new since the list was drawn.
    current = [family.current_id(task) for task in tasks.only("continued_as").select_related(None)]
    tasks = selectors.visible_tasks(caller).filter(pk__in=current)
    selected = list(tasks.defer(*LARGE_FIELDS).order_by("-created_at"))
    back = _list_url("tasks", posted)
    if "confirmed" in request.POST:
        reason = posted.get("reason", "")
        _apply_to_rows(
            request,
            selected,
            lambda task: button.perform(caller, task.pk, reason),
            button.bulk_message,
        )
        return redirect(back)
    eligible = [task for task in selected if action in actions.available(caller, task)]
    context = {
        **_what_is_proposed(action, eligible),
        "preview": consequences.preview_cancel(eligible) if action == Action.CANCEL else None,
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
        **_what_is_proposed(Action.RERUN, eligible),
        "obstacles": obstacles[:MAX_OBSTACLES_SHOWN],
        "obstacle_count": len(obstacles),
        "remaining": max(waiting.count() - len(eligible) - len(obstacles), 0),
        "back": reverse("tasks", query=request.GET),
        "back_query": request.GET.urlencode(),
    }
    return render(request, "tasks/bulk.html", context)


@staff_page("GET", "POST", not_done=gettext_lazy("Nothing was rejected."))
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
        decide(caller, approval, Choice.REJECT, digest=digest, comment=comment, shown=shown)

    if is_confirmed and comment:
        _apply_to_rows(request, selected, reject, gettext("Rejected: {done} of {total}."))
        return redirect(back)
    pending = [approval for approval in selected if approval.is_pending]
    problem = gettext("Say why you reject them.") if is_confirmed else ""
    context = {
        "rows": rows.for_requests(pending),
        "left_out": len(selected) - len(pending),
        "back": back,
        "back_query": posted.get("back", ""),
        "problem": problem,
    }
    return render(request, "approvals/bulk.html", context, status=422 if problem else 200)


def _what_is_proposed(action: str, tasks: list[Task]) -> dict[str, object]:
    words = PAGE_WORDS[action]
    proposal = words.proposal.format(count=len(tasks))
    return {"action": action, "rows": rows.for_tasks(tasks), "words": words, "proposal": proposal}


def _apply_to_rows(
    request: HttpRequest,
    selected: Sequence[Row],
    act: Callable[[Row], object],
    result: "StrOrPromise",
) -> None:
    """Act on each row, and tell the user how many it worked for.

    Each row has a transaction of its own, so one that has changed meanwhile holds up no other.
    """
    problems = []
    for row in selected:
        try:
            act(row)
        except (ValidationError, PermissionDenied, Conflict) as error:
            problem = gettext("{row}: {problem}")
            problems.append(problem.format(row=translated(str(row)), problem=explain(error)))
    messages.success(
        request, result.format(done=len(selected) - len(problems), total=len(selected))
    )
    if problems:
        shown = phrases.sentences(*problems[:MAX_PROBLEMS_SHOWN])
        messages.error(request, gettext("Left as they were: {problems}").format(problems=shown))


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
        raise BadRequest(gettext("Select up to {count} rows.").format(count=MAX_LIMIT))
    try:
        return [UUID(id) for id in ids]
    except ValueError:
        raise BadRequest(gettext("The selection is not one that the list gave out.")) from None


def _list_url(url_name: str, posted: QueryDict) -> str:
    """Return the address of the list that the user came from, with its filters."""
    return reverse(url_name, query=QueryDict(posted.get("back", "")))
