"""allauth's forms for a second factor, with a field that takes what an input method types."""

import unicodedata
from typing import Any

from allauth.mfa.base import forms as base_forms
from allauth.mfa.totp import forms as totp_forms
from django import forms
from django.utils.translation import gettext_lazy, pgettext_lazy

CODE = pgettext_lazy("of a second factor", "Code")
WIDGET = forms.TextInput({"placeholder": CODE, "autocomplete": "one-time-code"})


class CodeField(forms.CharField):
    """A code from an authenticator app, or a recovery code."""

    def to_python(self, value: Any) -> str:
        # Before allauth sees it, so that a used code cannot be used again in full-width digits.
        return unicodedata.normalize("NFKC", super().to_python(value) or "")


class AuthenticateForm(base_forms.AuthenticateForm):  # type: ignore[misc]
    code = CodeField(label=CODE, widget=WIDGET)


class ReauthenticateForm(base_forms.ReauthenticateForm):  # type: ignore[misc]
    code = CodeField(label=CODE, widget=WIDGET)


class ActivateTOTPForm(totp_forms.ActivateTOTPForm):  # type: ignore[misc]
    code = CodeField(label=gettext_lazy("Authenticator code"), widget=WIDGET)
