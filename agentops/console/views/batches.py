"""The page of a batch: reviewing it, and afterwards following its lines.

It has the address of any other request, so `approvals.detail` hands over to `show_or_decide`.
"""

from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import translation
from django.utils.http import content_disposition_header
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts import available_checkers
from agentops.accounts.callers import Caller
from agentops.console import decision_forms, request_page, unsent_forms
from agentops.console.batch_review import Review
from agentops.console.batch_table import LineTable
from agentops.console.decorators import staff_page
from agentops.console.filters import ApprovalFilter
from agentops.console.forms import read_textarea
from agentops.engine import decisions, deploys
from agentops.engine.batches import decisions as batch_decisions
from agentops.exceptions import Conflict, explain
from agentops.guards import batch_totals
from agentops.guards.policy import versions
from agentops.tasks import batch_progress, selectors
from agentops.tasks.batch_progress import Tally
from agentops.tasks.models import Batch, lock_task
from agentops.tasks.plain_words import plain
from agentops.web import as_shown, batch_exceptions, circumstances
from approvals import tranches
from approvals.checkers import why_not
from approvals.kinds import MAX_COMMENT_CHARS, Choice
from approvals.models import Approval
from audit import phrases

# A longer number would not fit the database's column.
MAX_LINE_DIGITS = 9


def show_or_decide(
    request: HttpRequest, caller: Caller, approval: Approval, filters: ApprovalFilter
) -> HttpResponse:
    """Show the batch, or record the posted decision."""
    error = None
    if request.method == "POST":
        try:
            messages.success(request, _decide(request, caller, approval))
            return redirect(reverse("approval", args=[approval.pk], query=filters.active))
        except (ValidationError, PermissionDenied, Conflict) as refusal:
            error = refusal
    review = _review(caller, approval.pk)
    context = _context(request, caller, review) | {
        "filters": filters,
        "problem": explain(error) if error else "",
    }
    if not review.tranches:
        context |= request_page.onward(caller, approval, filters)
    return render(request, "batches/detail.html", context, status=decision_forms.http_status(error))


@staff_page("POST", not_done=gettext_lazy("No line was marked."))
def mark(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Mark one line to be dropped, or all that pass the table's filters. Or take that back."""
    review = _review(caller, id)
    action, _, which = request.POST.get("mark", "").partition(" ")
    if action not in ("drop", "keep") or not (which == "all" or which.isdecimal()):
        raise BadRequest(gettext("Say which lines to drop or to keep."))
    if which == "all":
        lines, place = _table(request, review).lines(), "lines"
    else:
        number = int(which[:MAX_LINE_DIGITS])
        lines, place = review.batch.lines.filter(number=number), f"line-{number}"
    if numbers := list(lines.filter(review.is_mine).values_list("number", flat=True)):
        review.mark(numbers, to_drop=action == "drop")
    elif not request.headers.get("HX-Request"):
        messages.error(
            request, gettext("No line was marked, because none of those is yours to decide now.")
        )
    return redirect(reverse("approval", args=[id], query=request.GET, fragment=place))


@staff_page("POST", not_done=gettext_lazy("The batch was not stopped."))
def stop(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Keep the lines that have not been sent from being sent."""
    batch, page = selectors.visible_batch(caller, id), reverse("approval", args=[id])
    try:
        batch_decisions.stop(caller, batch, read_textarea(request.POST, "reason"))
    except (ValidationError, PermissionDenied, Conflict) as error:
        problem = gettext("Not stopped. {why}").format(why=explain(error))
        return unsent_forms.send_back(request, problem, page)
    messages.success(
        request, gettext("Stopped. No further line is sent. Any in flight runs to its end.")
    )
    return redirect(page)


@staff_page("GET")
def download(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Give the lines that pass the table's filters as CSV."""
    table = _table(request, _review(caller, id))
    # Programs read an export, so it is the same in every language.
    with translation.override(None):
        lines = list(table.as_csv())
    disposition = content_disposition_header(True, f"batch-{str(id)[:8]}.csv") or ""
    headers = {"Content-Disposition": disposition}
    return HttpResponse(lines, content_type="text/csv; charset=utf-8", headers=headers)


def _review(caller: Caller, id: UUID) -> Review:
    batch = selectors.visible_batch(caller, id)
    return Review(caller, selectors.visible_approvals(caller).get(pk=id), batch)


def _table(request: HttpRequest, review: Review) -> LineTable:
    return LineTable(request.GET, review.batch, is_mine=review.is_mine, is_marked=review.is_marked)


@transaction.atomic
def _decide(request: HttpRequest, caller: Caller, approval: Approval) -> str:
    """Record the posted decision, and return what to tell the checker."""
    posted, choice = request.POST, request.POST.get("decision", "")
    shown = as_shown.record(approval, as_shown.Place.PAGE, posted.get("shown", ""))
    # From here on, no other decision can change which lines this one is about.
    lock_task(Batch.objects.get(pk=approval.pk).task_id, is_brief=True)
    review, is_approval = _review(caller, approval.pk), choice == Choice.APPROVE
    is_same_request = review.tranches and posted.get("digest") == review.approval.digest
    if is_approval and is_same_request and posted.get("version") != review.version:
        raise Conflict(
            gettext(
                "Nothing was decided. The lines that you would approve have changed since the page "
                "was drawn, perhaps in another tab. Check the totals, and approve again."
            )
        )
    tallies: dict[str, Tally] = {Choice.APPROVE: review.to_approve, Choice.RECALL: review.to_recall}
    tally = tallies.get(choice, review.to_reject)
    decided = decisions.decide(
        caller,
        review.approval,
        choice,
        digest=posted.get("digest", ""),
        comment=read_textarea(posted, "comment"),
        drop=review.marked if is_approval else (),
        shown=shown,
    )
    if choice == Choice.RECALL:
        return gettext("Recalled: {lines}.").format(lines=tally)
    if not is_approval:
        return gettext("Rejected: {lines}.").format(lines=tally)
    parts = {
        gettext("Your approval is counted for {lines}.").format(lines=tally): tally.count,
        gettext("Lines dropped: {count}.").format(count=f"{len(review.marked):,}"): review.marked,
        gettext("More approvals are needed."): decided.is_pending,
    }
    return phrases.sentences(*(text for text, applies in parts.items() if applies))


def _context(request: HttpRequest, caller: Caller, review: Review) -> dict[str, object]:
    approval, batch = review.approval, review.batch
    table, flagged = _table(request, review), batch_exceptions.by_flag(batch, review.is_marked)
    page, progress = table.page(), batch_progress.of_batch(batch)
    context: dict[str, object] = {
        "approval": approval,
        "batch": batch,
        "task": batch.task,
        "review": review,
        # In the end this is what has been done. A kept line may have been undone, or made before.
        "headline": progress.done if batch.finished_at else review.kept,
        "progress": progress,
        "flagged": flagged,
        "table": table,
        "page": page,
        "rows": table.rows(list(page)),
        "may_stop": batch_decisions.may_stop(caller, batch),
        "max_comment": MAX_COMMENT_CHARS,
    }
    if not approval.is_pending:
        return context
    total = batch_totals.judge(versions.current().policy, batch, review.unmarked_lines)
    on_page = circumstances.of_batch(batch, total, flagged)
    return context | {
        "reasons": list(map(plain, total.reasons)),
        "denials": list(map(plain, total.denials)),
        "circumstances": on_page,
        "shown": as_shown.signed_field(approval, on_page),
        "why_outdated": deploys.why_not_approve(approval),
        "is_being_judged": batch_decisions.is_being_judged(batch),
        "refusal": why_not(approval, caller.checker),
        "absent": tranches.absent_person_in(review.tranches, caller.checker),
        "checkers": request_page.checkers(approval),
        "shortage": available_checkers.describe_shortage_for(approval),
    }
