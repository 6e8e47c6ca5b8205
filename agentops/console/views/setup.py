"""The page on which a new installation gets its first admin."""

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from agentops.accounts import first_admin, sign_in
from agentops.console.forms import SetupForm


@never_cache
def setup(request: HttpRequest, code: str) -> HttpResponse:
    """Create the first admin and sign them in. The code in the address stands for a sign-in."""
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
            sign_in.sign_in_first_admin(request, admin)
            return redirect("overview")
    return render(request, "accounts/setup.html", {"form": form})
