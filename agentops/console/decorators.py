"""The sign-in and role checks of the console's pages."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from zoneinfo import ZoneInfo

from allauth.mfa.models import Authenticator
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import Http404, HttpRequest, HttpResponseBase
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.utils.functional import Promise
from django.utils.translation import gettext, gettext_lazy
from django_htmx.http import HttpResponseClientRefresh

from agentops.accounts.callers import Caller, Permission
from agentops.accounts.models import User
from agentops.console import unsent_forms
from agentops.exceptions import NotFound
from audit import phrases
from audit.actors import Actor

View = Callable[..., HttpResponseBase]

CALLER_KEY = "agentops.caller"
# Where the session keeps what the team switcher is set to.
CHOSEN_TEAM_KEY = "team"
NOTHING_DONE = gettext_lazy("Nothing was done.")


def get_caller(request: HttpRequest) -> Caller | None:
    """Return who is signed in, if anyone is."""
    if not isinstance(user := getattr(request, "user", None), User):
        return None
    # The view and the page's frame share one caller, whose teams are then read only once.
    caller: Caller | None = request.META.get(CALLER_KEY)
    if caller is None or caller.user is not user:
        chosen_team = request.session.get(CHOSEN_TEAM_KEY, "")
        caller = Caller(Actor(user.username, "console"), user, chosen_team=chosen_team)
        request.META[CALLER_KEY] = caller
    return caller


def staff_page(
    *methods: str, needs: Permission = Permission.READ_ALL, not_done: str | Promise = NOTHING_DONE
) -> Callable[[View], View]:
    """Allow a view only these HTTP methods, and only users who have the permission.

    The view gets the caller as its second argument, and runs in the browser's time zone. Its
    response is never cached, and a NotFound that it raises becomes a 404. `not_done` is for someone
    whose post did not reach the view, because their session had ended. It has to be lazy text.
    """

    def decorator(view: View) -> View:
        @wraps(view)
        def wrapper(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
            if request.method not in methods:
                return _wrong_method(request, methods)
            caller = get_caller(request)
            is_allowed = caller is not None and may_open(caller, needs)
            # An open page must not go on showing what its user may no longer see.
            if not is_allowed and request.headers.get("HX-Request"):
                return HttpResponseClientRefresh()
            if caller is None:
                return _sign_in_first(request, methods, not_done)
            caller.require(needs)
            if not is_allowed:
                # They are signed in and have the role, so only the second factor is missing.
                warning = gettext("This console takes a second factor. Set one up to go on.")
                messages.warning(request, warning)
                return redirect("mfa_activate_totp")
            unsent_forms.restore(request)
            try:
                with timezone.override(_browser_time_zone(request)):
                    response = view(request, caller, **kwargs)
            except NotFound as error:
                raise Http404(str(error)) from None
            add_never_cache_headers(response)
            return response

        # For `views.errors.stale_form`, which answers in the view's place.
        wrapper.__dict__["not_done"] = not_done
        return wrapper

    return decorator


def may_open(caller: Caller, needs: Permission = Permission.READ_ALL) -> bool:
    """Whether the caller has the permission, and a second factor if the console takes one."""
    return caller.may(needs) and not _must_set_up_totp(caller)


def _wrong_method(request: HttpRequest, methods: tuple[str, ...]) -> HttpResponseBase:
    response = render(request, "405.html", status=405)
    response["Allow"] = ", ".join(methods)
    return response


def _sign_in_first(
    request: HttpRequest, methods: tuple[str, ...], not_done: str | Promise
) -> HttpResponseBase:
    if request.method == "GET":
        return redirect_to_login(request.get_full_path())
    own_page = request.get_full_path() if "GET" in methods else "/"
    page = unsent_forms.page_of_form(request) or own_page
    afterwards = gettext("Your session had ended, so send the form again.")
    unsent_forms.keep(request, page, phrases.sentences(not_done, afterwards))
    cause = gettext("Your session has ended. Sign in to get your form back.")
    messages.error(request, phrases.sentences(not_done, cause))
    return redirect_to_login(page)


def _must_set_up_totp(caller: Caller) -> bool:
    # A user without a password signs in through a provider, which has its own second factor.
    if not (settings.AGENTOPS_REQUIRE_TOTP and caller.user and caller.user.has_usable_password()):
        return False
    return not Authenticator.objects.filter(user=caller.user, type=Authenticator.Type.TOTP).exists()


def _browser_time_zone(request: HttpRequest) -> ZoneInfo:
    """Return the zone that zone.js has stored in a cookie, or else UTC."""
    try:
        return ZoneInfo(request.COOKIES["agentops_zone"])
    except (KeyError, ValueError, OSError):
        return ZoneInfo("UTC")
