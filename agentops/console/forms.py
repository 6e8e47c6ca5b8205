"""The console's forms. Those for the arguments of a tool or a workflow are in `argument_forms`."""

import re
from datetime import date
from typing import Any

from django import forms
from django.core.exceptions import BadRequest, ValidationError
from django.http import QueryDict
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts.models import Role
from agentops.console.ranges import DEFAULT_RANGE, RANGE_CHOICES
from agentops.sdk.values import digest
from audit import typed_dates

DATE_ERRORS = {
    "invalid": gettext_lazy("Write a day like 2026-03-31."),
    "required": gettext_lazy("Give the last day."),
}


class NeedsAcceptance(Exception):
    """What was posted is odd, and goes ahead only once its author has ticked that they mean it."""

    def __init__(self, cautions: list[str]) -> None:
        super().__init__(gettext("Nothing has been saved yet. Check the warning in the form."))
        self.cautions = cautions
        # The tick's value. It covers these cautions, and not one that a later change brings.
        self.token = digest(list(map(str, cautions)))[:16]


class DayField(forms.DateField):
    """A day in the ISO order, which may also be typed in full-width digits or with 年月日."""

    # A date such as 03/04/2026 is not the same day everywhere.
    input_formats = ("%Y-%m-%d",)

    def to_python(self, value: str | date | None) -> date | None:
        try:
            return super().to_python(typed_dates.read(str(value or "")))
        except typed_dates.UnclearDate as cause:
            raise ValidationError(str(cause)) from None


class SetupForm(forms.Form):
    """The first admin of a new installation."""

    username = forms.CharField()
    password = forms.CharField(strip=False)
    again = forms.CharField(strip=False)

    def clean(self) -> None:
        if self.cleaned_data.get("password") != self.cleaned_data.get("again"):
            raise ValidationError(gettext("The two passwords differ."))


class RunAgainForm(forms.Form):
    """The address of the page that runs a task again may name a dry run to fill it in from."""

    like = forms.UUIDField(required=False)


class UserForm(forms.Form):
    """What an admin sets when they add or change a user."""

    roles = forms.MultipleChoiceField(
        choices=Role.choices, error_messages={"required": gettext_lazy("Give at least one role.")}
    )
    groups = forms.CharField(required=False)
    password = forms.CharField(required=False, strip=False, empty_value=None)

    def clean_groups(self) -> list[str]:
        # An input method types these commas, and a Chinese page lists the groups with the last.
        return re.split("[,\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}]", self.cleaned_data["groups"])


class TokenForm(forms.Form):
    """A new API token."""

    name = forms.CharField(required=False)
    days = forms.IntegerField(
        error_messages={"invalid": gettext_lazy("Give the days as a whole number.")}
    )


class DeputyForm(forms.Form):
    """A reviewer's deputy, with their first and their last day."""

    deputy = forms.CharField(error_messages={"required": gettext_lazy("Choose a deputy.")})
    first_day = DayField(required=False, error_messages=DATE_ERRORS)
    last_day = DayField(error_messages=DATE_ERRORS)


class HealthForm(forms.Form):
    """Which tasks the overview's figures and charts are about."""

    range = forms.ChoiceField(choices=RANGE_CHOICES, required=False)
    workflow = forms.CharField(required=False)

    def clean_range(self) -> str:
        return str(self.cleaned_data["range"]) or DEFAULT_RANGE


def require_valid(form: forms.Form) -> dict[str, Any]:
    """Return a form's cleaned data, or raise ValidationError with all of its errors."""
    if not form.is_valid():
        raise ValidationError([str(error) for errors in form.errors.values() for error in errors])
    return form.cleaned_data


def require_valid_query(form: forms.Form) -> dict[str, Any]:
    """Return the cleaned parameters of a URL, or raise BadRequest for the first invalid one."""
    if not form.is_valid():
        name, errors = next(iter(form.errors.items()))
        raise BadRequest(gettext("{key}: {cause}").format(key=name, cause=errors[0]))
    return form.cleaned_data


def require_accepted(cautions: list[str], posted: QueryDict) -> None:
    """Raise NeedsAcceptance, unless there are no cautions or exactly these have been accepted."""
    needed = NeedsAcceptance(cautions)
    if cautions and posted.get("accept") != needed.token:
        raise needed


def read_textarea(data: QueryDict, name: str, default: str = "") -> str:
    """Return a posted text with plain newlines. Browsers send each newline as CR LF."""
    return data.get(name, default).replace("\r\n", "\n")
