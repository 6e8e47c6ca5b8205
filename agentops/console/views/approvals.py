from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render

from agentops.accounts.callers import Caller
from agentops.accounts.models import User
from agentops.accounts.users import checkers_of
from agentops.console.access import staff_page
from agentops.console.paging import page_of
from agentops.console.steady import shown_at
from agentops.console.typed import readings
from agentops.engine.decisions import decide, step_of
from agentops.sdk.values import Json
from agentops.tasks import visible
from agentops.tasks.in_flight import lingering
from agentops.tasks.models import Task
from approvals.decisions import Conflict, checkable_by, why_not
from approvals.kinds import MAX_COMMENT_CHARS
from approvals.models import Approval, Status
from audit.now import now

TABS = {
    "mine": "Mine to decide",
    "pending": "All pending",
    "made": "Made by me",
    "decided": "Decided",
}
PENDING = Q(status=Status.PENDING)
EARLIER_STEPS_SHOWN = 10
CHECKERS_SHOWN = 10


@staff_page("GET")
def inbox(request: HttpRequest, caller: Caller) -> HttpResponse:
    tab = request.GET.get("tab", "mine")
    if tab not in TABS:
        raise BadRequest(f"There is no tab {tab!r}.")
    everything, mine = visible.approvals(caller), checkable_by(caller.checker)
    moment = shown_at(request) or now()
    # A request that someone else decides keeps its row, so that the others stay in place.
    open_then = PENDING | Q(closed_at__gt=moment)
    wanted, order = {
        "mine": (mine & open_then, "created_at"),
        "pending": (open_then, "created_at"),
        "made": (Q(makers__contains=[caller.checker.id]), "-created_at"),
        "decided": (~PENDING, "-closed_at"),
    }[tab]
    approvals = everything.filter(wanted)
    is_new = Q(**{f"{order.removeprefix('-')}__gt": moment})
    if not approvals.exclude(is_new).exists():
        moment, is_new = now(), Q(pk=None)
    page = page_of(request, approvals.exclude(is_new), order)
    counts = {"mine": everything.filter(mine, PENDING), "pending": everything.filter(PENDING)}
    context = {
        "tab": tab,
        "tabs": [
            (name, label, counts[name].count() if name in counts else None)
            for name, label in TABS.items()
        ],
        "page": page,
        "rows": with_makers(page.items),
        "shown_at": moment.isoformat(),
        "new_count": approvals.filter(is_new).count(),
    }
    return render(request, "approvals/inbox.html", context)


@staff_page("GET", "POST")
def detail(request: HttpRequest, caller: Caller, id: str) -> HttpResponse:
    approval = get_object_or_404(visible.approvals(caller), pk=id)
    if request.method == "GET":
        return _show(request, caller, approval)
    try:
        decided = decide(
            caller,
            approval,
            request.POST.get("decision", ""),
            digest=request.POST.get("digest", ""),
            comment=request.POST.get("comment", "").replace("\r\n", "\n"),
            results=_results(approval, request.POST),
        )
    except ValidationError as error:
        problem, status = " ".join(error.messages), 422
    except PermissionDenied as error:
        problem, status = str(error), 403
    except Conflict as error:
        problem, status = str(error), 409
    else:
        messages.success(request, f"{decided.get_status_display()}: {decided.summary}")
        waiting = Approval.objects.filter(checkable_by(caller.checker), PENDING)
        following = waiting.order_by("created_at").first()
        return redirect("approval", following.pk) if following else redirect("inbox")
    return _show(request, caller, visible.approvals(caller).get(pk=id), problem, status)


def with_makers(approvals: list[Approval]) -> list[tuple[Approval, list[User]]]:
    users = User.objects.in_bulk({pk for approval in approvals for pk in approval.makers})
    return [(approval, [users[pk] for pk in approval.makers]) for approval in approvals]


def _results(approval: Approval, form: QueryDict) -> list[Json]:
    """What is typed goes before an option that is picked, since a pick cannot be taken back."""
    typed = form.get("result", "").replace("\r\n", "\n").strip()
    options = approval.subject["args"]["options"] if approval.kind == "question" else None
    if typed:
        # An open question is answered in words, even if they look like a number.
        return [typed] if options == [] else readings(typed)
    return [option for n, option in enumerate(options or ()) if form.get("option") == str(n)]


def _show(
    request: HttpRequest, caller: Caller, approval: Approval, problem: str = "", status: int = 200
) -> HttpResponse:
    step, task = step_of(approval), get_object_or_404(Task, pk=approval.task)
    earlier = task.steps.filter(position__lt=approval.subject["step"]).defer("input", "output")
    context = {
        "approval": approval,
        "arguments": approval.subject["args"].items(),
        "step": step,
        "lingering": lingering().filter(step=step),
        "task": task,
        "earlier": reversed(earlier.order_by("-position")[:EARLIER_STEPS_SHOWN]),
        "refusal": why_not(approval, caller.checker),
        "checkers": checkers_of(approval)[:CHECKERS_SHOWN],
        "problem": problem,
        "max_comment": MAX_COMMENT_CHARS,
    }
    return render(request, "approvals/detail.html", context, status=status)
