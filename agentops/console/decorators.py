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
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRefresh

from agentops.accounts.callers import Caller, Permission
from agentops.accounts.models import User
from agentops.exceptions import NotFound
from audit.actors import Actor

View = Callable[..., HttpResponseBase]


def get_caller(request: HttpRequest) -> Caller | None:
    """Return who is signed in, if anyone is."""
    user = getattr(request, "user", None)
    return Caller(Actor(user.username, "console"), user) if isinstance(user, User) else None


def staff_page(*methods: str, needs: Permission = Permission.READ_ALL) -> Callable[[View], View]:
    """Allow a view only these HTTP methods, and only users who have the permission.

    The view gets the caller as its second argument, and runs in the browser's time zone. Its
    response is never cached, and a NotFound that it raises becomes a 404.
    """

    def decorator(view: View) -> View:
        @wraps(view)
        @require_http_methods(list(methods))
        def wrapper(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
            caller = get_caller(request)
            is_allowed = caller is not None and caller.may(needs) and not _must_set_up_totp(caller)
            # An open page must not go on showing what its user may no longer see.
            if not is_allowed and request.headers.get("HX-Request"):
                return HttpResponseClientRefresh()
            if caller is None:
                next_page = request.get_full_path() if request.method == "GET" else "/"
                return redirect_to_login(next_page)
            caller.require(needs)
            if not is_allowed:
                # They are signed in and have the role, so only the second factor is missing.
                warning = "This console takes a second factor. Set one up to go on."
                messages.warning(request, warning)
                return redirect("mfa_activate_totp")
            try:
                with timezone.override(_browser_time_zone(request)):
                    response = view(request, caller, **kwargs)
            except NotFound as error:
                raise Http404(str(error)) from None
            add_never_cache_headers(response)
            return response

        return wrapper

    return decorator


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
