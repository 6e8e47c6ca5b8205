from django.core.exceptions import BadRequest
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from agentops.accounts.callers import Caller
from agentops.accounts.models import User
from agentops.console import filters
from agentops.console.decorators import staff_page
from agentops.console.pagination import paginate, shown_at
from agentops.tasks import selectors
from approvals.checkers import checkable_by, why_not
from approvals.models import Approval, Status
from audit.now import now

TABS = {
    "mine": "Mine to decide",
    "pending": "All pending",
    "made": "Made by me",
    "decided": "Decided",
}
PENDING = Q(status=Status.PENDING)


@staff_page("GET")
def inbox(request: HttpRequest, caller: Caller) -> HttpResponse:
    tab = request.GET.get("tab", "mine")
    if tab not in TABS:
        raise BadRequest(f"There is no tab {tab!r}.")
    chosen, mine = filters.Requests(request.GET), checkable_by(caller.checker)
    everything = selectors.visible_approvals(caller).filter(chosen.wanted())
    moment = shown_at(request) or now()
    # A request that someone else decides keeps its row, so that the others stay in place.
    open_then = PENDING | Q(closed_at__gt=moment)
    wanted, order = {
        "mine": (mine & open_then, "deadline"),
        "pending": (open_then, "deadline"),
        "made": (Q(makers__contains=[caller.checker.id]), "-created_at"),
        "decided": (~PENDING, "-closed_at"),
    }[tab]
    approvals = everything.filter(wanted)
    is_new = Q(closed_at__gt=moment) if tab == "decided" else Q(created_at__gt=moment)
    is_new |= Q(staged_at__gt=moment) if tab == "mine" else Q()
    if not approvals.exclude(is_new).exists():
        moment, is_new = now(), Q(pk=None)
    page = paginate(request, approvals.exclude(is_new), order)
    counts = {"mine": everything.filter(mine, PENDING), "pending": everything.filter(PENDING)}
    context = {
        "tab": tab,
        "tabs": [
            (name, label, counts[name].count() if name in counts else None)
            for name, label in TABS.items()
        ],
        "page": page,
        "filters": chosen,
        "selectable": [
            each.pk
            for each in page.items
            if each.kind == "call" and each.is_pending and not why_not(each, caller.checker)
        ],
        "rows": with_makers(page.items),
        "shown_at": moment.isoformat(),
        "new_count": approvals.filter(is_new).count(),
    }
    return render(request, "approvals/inbox.html", context)


def with_makers(approvals: list[Approval]) -> list[tuple[Approval, list[User]]]:
    users = User.objects.in_bulk({pk for approval in approvals for pk in approval.makers})
    return [(approval, [users[pk] for pk in approval.makers]) for approval in approvals]
