from typing import Any

from django import forms
from django.contrib.auth import login
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView, LogoutView
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from agentops.accounts import first_admin
from agentops.accounts.models import User
from agentops.console.access import caller_of
from audit import trail
from audit.actors import SYSTEM, Actor


class SignIn(LoginView):
    template_name = "accounts/sign_in.html"

    @transaction.atomic
    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        trail.append(
            "user.signed_in",
            Actor(form.get_user().get_username(), "console"),
            _origin(self.request),
        )
        return super().form_valid(form)

    @transaction.atomic
    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        # Only a known name is kept, because people type their password into the wrong field.
        name = User.normalize_username(form.cleaned_data.get("username", ""))
        known = {"user": name if User.objects.filter(username=name).exists() else None}
        trail.append("user.sign_in_refused", SYSTEM, known | _origin(self.request))
        return super().form_invalid(form)


class SignOut(LogoutView):
    @transaction.atomic
    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if caller := caller_of(request):
            trail.append("user.signed_out", caller.actor, _origin(request))
        return super().post(request, *args, **kwargs)


def _origin(request: HttpRequest) -> dict[str, str]:
    return {"address": request.META.get("REMOTE_ADDR", "")}


class SetupForm(forms.Form):
    username = forms.CharField()
    password = forms.CharField(strip=False)
    again = forms.CharField(strip=False)

    def clean(self) -> None:
        if self.cleaned_data.get("password") != self.cleaned_data.get("again"):
            raise ValidationError("The two passwords differ.")


@never_cache
def setup(request: HttpRequest, code: str) -> HttpResponse:
    first_admin.check(code)
    form = SetupForm(request.POST or None)
    if form.is_valid():
        try:
            admin = first_admin.create(
                code, form.cleaned_data["username"], form.cleaned_data["password"]
            )
        except ValidationError as error:
            form.add_error(None, error)
        else:
            login(request, admin)
            return redirect("overview")
    return render(request, "accounts/setup.html", {"form": form})
