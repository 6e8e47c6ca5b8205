"""Reads what a checker has posted on a request's page, and turns it into their decision.

The page has one form: a comment, the buttons, and fields for an edit, a result or an answer. So
whichever button is pressed, the server sees all that was typed, and can refuse what contradicts it.
"""

from contextlib import suppress

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.http import QueryDict
from django.utils import translation
from django.utils.translation import gettext, gettext_lazy, pgettext

from agentops.accounts import available_checkers
from agentops.accounts.callers import Caller
from agentops.console import argument_forms
from agentops.console.argument_forms import ArgumentsForm
from agentops.console.forms import NeedsAcceptance, read_textarea, require_accepted
from agentops.console.value_display import result_label
from agentops.console.value_fields import MISSING, schema_like
from agentops.engine import decisions
from agentops.exceptions import Conflict
from agentops.sdk import registry
from agentops.sdk.values import Codec, Json
from agentops.tasks.models import Task
from agentops.web import as_shown
from approvals.kinds import Choice, Kind
from approvals.models import Approval
from audit.messages import Message, Wording

# The button that takes a typed result, for each kind of request that has other buttons too.
TAKES_A_RESULT = {
    Kind.OUTCOME.value: gettext_lazy("It happened"),
    Kind.ESCALATION.value: gettext_lazy("Use this result"),
}
HTTP_STATUS_BY_ERROR = {
    ValidationError: 422,
    NeedsAcceptance: 422,
    PermissionDenied: 403,
    Conflict: 409,
}


class EditCaution(Wording):
    """What an editor has to accept, beside the oddities of their values."""

    NOBODY_COULD_APPROVE = "Nobody could approve the call after this edit. {shortage}"


def fields_for(
    approval: Approval, task: Task | None, typed: QueryDict, *, as_json: bool = False
) -> ArgumentsForm | None:
    """Return the fields for a pending request's edit, result or answer, if it has any."""
    if not (task and approval.is_pending):
        return None
    # If the request has changed meanwhile, what was typed over its old arguments is dropped.
    data = typed if typed.get("digest") == approval.digest else None
    if approval.kind == Kind.QUESTION:
        return _answer_fields(approval.args["options"], data)
    gives_a_result = typed.get("decision") in decisions.CHOICES_WITH_A_RESULT
    if approval.tool == "run.escalate":
        return argument_forms.result_form(gettext("Result"), data, is_required=gives_a_result)
    tool = registry.find_tool(task.workflow, approval.tool)
    if tool is None or approval.step_subject.is_undo:
        return None
    if approval.kind == Kind.CALL:
        return argument_forms.edit_form(tool.signature, approval.args, data, as_json)
    label, codec = result_label(tool.signature), tool.signature.codecs["return"]
    is_required = gives_a_result and not _can_do_without_result(approval, codec)
    return argument_forms.result_form(label, data, codec, is_required=is_required)


@transaction.atomic
def decide(
    caller: Caller, approval: Approval, posted: QueryDict, fields: ArgumentsForm | None
) -> Approval:
    """Record the posted decision, and return the request as it then stands.

    Raises NeedsAcceptance, and whatever `decisions.decide` does. Nothing is then stored.
    """
    choice = posted.get("decision", "")
    changes = _changes(approval, choice, fields)
    results = [] if approval.kind == Kind.CALL else list(changes.values())
    if approval.kind == Kind.QUESTION and fields and fields.is_bound:
        results = _answer(approval.args["options"], posted.get("option"), results)
    decided = decisions.decide(
        caller,
        approval,
        choice,
        digest=posted.get("digest", ""),
        comment=read_textarea(posted, "comment"),
        results=results,
        args=changes if choice == Choice.EDIT else None,
        shown=as_shown.record(approval, as_shown.Place.PAGE, posted.get("shown", "")),
    )
    cautions = fields.cautions if fields and changes else []
    # Only the saved edit knows its stages and makers. It is rolled back unless this is accepted.
    if choice == Choice.EDIT and (shortage := available_checkers.describe_shortage_for(decided)):
        cautions.append(_caution_about(shortage, decided))
    require_accepted(cautions, posted)
    return decided


def http_status(error: Exception | None) -> int:
    """Return the status of a request's page, if it is shown because of this error."""
    return HTTP_STATUS_BY_ERROR[type(error)] if error else 200


def _caution_about(shortage: str, edited: Approval) -> Message:
    """Return a caution that reads as English, so that its acceptance holds in every language."""
    wording = EditCaution.NOBODY_COULD_APPROVE
    with translation.override(None):
        english = wording(shortage=available_checkers.describe_shortage_for(edited))
    return Message(wording, {"shortage": shortage}, english)


def _changes(approval: Approval, choice: str, fields: ArgumentsForm | None) -> dict[str, Json]:
    """Return what was typed into the fields. Raises ValidationError if it defies the choice."""
    if fields is None or not fields.is_bound:
        return {}
    if not (fields.has_changed() or any(argument.is_required for argument in fields.arguments)):
        return {}
    if approval.kind == Kind.CALL and choice == Choice.APPROVE:
        raise ValidationError(
            gettext(
                "Not approved: you have changed the call, but have not saved that. "
                "Save the edit, or discard it to approve the call as it was."
            )
        )
    if approval.kind == Kind.CALL and choice != Choice.EDIT:
        # Turning the call down is safe whatever was typed.
        return {}
    if not fields.is_valid():
        raise ValidationError(gettext("Nothing was saved. See the marked fields."))
    if fields.changes and choice not in (Choice.EDIT, *decisions.CHOICES_WITH_A_RESULT):
        button = TAKES_A_RESULT.get(approval.kind, pgettext("button", "Answer"))
        message = gettext("Nothing was decided. Clear the {label} field, or choose “{button}”.")
        raise ValidationError(
            message.format(label=fields.arguments[0].label.lower(), button=button)
        )
    return fields.changes


def _can_do_without_result(approval: Approval, codec: Codec) -> bool:
    """Whether the tool may return None, or has given its result after all."""
    with suppress(Exception):  # The app's own validators may raise anything.
        codec.decode(None)
        return True
    step = decisions.step_of(approval)
    return bool(step and step.late_success())


def _answer_fields(options: list[Json], data: QueryDict | None) -> ArgumentsForm | None:
    if not options:
        # It is answered in words, even if they look like a number.
        return argument_forms.result_form(pgettext("label of a field", "Answer"), data, example="")
    is_uniform = all(schema_like(option) == schema_like(options[0]) for option in options)
    return argument_forms.result_form(
        gettext("Your own answer"), data, example=options[0] if is_uniform else MISSING
    )


def _answer(options: list[Json], picked: str | None, typed: list[Json]) -> list[Json]:
    chosen = [option for index, option in enumerate(options) if str(index) == picked]
    if chosen and typed:
        raise ValidationError(
            gettext(
                "Nothing was decided: you have picked one answer and typed another. "
                "Clear what you typed, or pick “Something else”."
            )
        )
    if not (chosen or typed):
        raise ValidationError(
            gettext("Pick an answer, or type one.") if options else gettext("Type your answer.")
        )
    return chosen or typed
