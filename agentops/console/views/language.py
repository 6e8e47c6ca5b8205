"""The page on which a user chooses the console's language."""

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import translation
from django.utils.translation import gettext
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from agentops.accounts.models import User

FOLLOW_THE_BROWSER = ""


# Not a `staff_page`: someone who has yet to set up their second factor has to read how, too.
@require_http_methods(["GET", "POST"])
@login_required
@never_cache
def choose(request: HttpRequest) -> HttpResponse:
    """Show the languages, or store the posted one."""
    assert isinstance(request.user, User)
    choices = {FOLLOW_THE_BROWSER: gettext("The browser's language"), **dict(settings.LANGUAGES)}
    problem = ""
    if request.method == "POST":
        chosen = request.POST.get("language")
        if chosen is not None and chosen in choices:
            request.user.language = chosen
            # Only this column, so that an admin's change of their roles is not written over.
            request.user.save(update_fields=["language"])
            with translation.override(chosen or translation.get_language_from_request(request)):
                messages.success(request, gettext("Your language is saved."))
            return redirect("language")
        problem = gettext("Choose one of these languages.")
    context = {"choices": choices, "problem": problem}
    return render(request, "accounts/language.html", context, status=422 if problem else 200)
