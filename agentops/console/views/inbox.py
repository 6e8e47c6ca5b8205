"""The inbox: the list of requests for a decision."""

from dataclasses import dataclass
from datetime import datetime

from django.core.exceptions import BadRequest
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext, pgettext

from agentops.accounts.callers import Caller
from agentops.console import rows
from agentops.console.decorators import staff_page
from agentops.console.filters import ApprovalFilter
from agentops.console.pagination import first_shown_at, paginate
from agentops.tasks import selectors
from approvals.checkers import checkable_by, why_not
from approvals.kinds import Kind
from approvals.models import Approval, Status
from audit.now import now

IS_PENDING = Q(status=Status.PENDING)


@dataclass(frozen=True)
class Tab:
    label: str
    contains: Q
    order: str
    # Which of its requests have arrived since the list was first drawn.
    is_new: Q
    # Which of the pending requests the number beside its label counts, if it has one.
    counts: Q | None = None


@staff_page("GET")
def inbox(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List one tab's requests. A refresh keeps its rows, and only counts newer requests."""
    shown_at = first_shown_at(request) or now()
    tabs = _tabs(caller, shown_at)
    tab_name = request.GET.get("tab", "mine")
    if tab_name not in tabs:
        raise BadRequest(gettext("There is no tab {name}.").format(name=repr(tab_name)))
    filters = ApprovalFilter(request.GET, rows.with_urgency(selectors.listed_approvals(caller)))
    current = tabs[tab_name]
    approvals = filters.qs.filter(current.contains)
    shown = approvals.exclude(current.is_new)
    page = paginate(request, shown, current.order)
    new_count = approvals.filter(current.is_new).count()
    # A later page may be empty although the list is not.
    if not (page.items or (request.GET.get("cursor") and shown.exists())):
        # An empty list has no rows to keep still, so the new requests are shown at once.
        shown_at = now()
        if new_count:
            page, new_count = paginate(request, approvals, current.order), 0
    counts = filters.qs.filter(IS_PENDING).aggregate(
        **{name: Count("pk", filter=tab.counts) for name, tab in tabs.items() if tab.counts}
    )
    context = {
        "tab": tab_name,
        "tabs": [(name, tab.label, counts.get(name)) for name, tab in tabs.items()],
        "page": page,
        "filters": filters,
        "selectable": [approval.pk for approval in page.items if _can_reject(caller, approval)],
        "rows": rows.for_requests(page.items),
        "shown_at": shown_at.isoformat(),
        "new_count": new_count,
    }
    return render(request, "approvals/inbox.html", context)


def _tabs(caller: Caller, shown_at: datetime) -> dict[str, Tab]:
    is_mine = checkable_by(caller.checker)
    is_made_by_me = Q(makers__contains=[caller.checker.id])
    created_since = Q(created_at__gt=shown_at)
    closed_since = Q(closed_at__gt=shown_at)
    # A request that someone else decides keeps its row, so that the other rows stay in place.
    was_pending = IS_PENDING | closed_since
    return {
        "mine": Tab(
            gettext("Mine to decide"),
            contains=is_mine & was_pending,
            order="urgency",
            # An older request is new to me if it has only now reached my group's stage.
            is_new=created_since | Q(staged_at__gt=shown_at),
            counts=is_mine,
        ),
        "pending": Tab(
            gettext("All pending"),
            was_pending,
            order="urgency",
            is_new=created_since,
            counts=IS_PENDING,
        ),
        "made": Tab(
            gettext("Made by me"), is_made_by_me, order="-created_at", is_new=created_since
        ),
        "decided": Tab(
            pgettext("tab of the inbox", "Decided"),
            ~IS_PENDING,
            order="-closed_at",
            is_new=closed_since,
        ),
    }


def _can_reject(caller: Caller, approval: Approval) -> bool:
    is_pending_call = approval.kind == Kind.CALL and approval.is_pending
    return is_pending_call and not why_not(approval, caller.checker)
