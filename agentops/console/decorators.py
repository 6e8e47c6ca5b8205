"""Sign-in and role checks for every page."""

from collections.abc import Callable
from contextlib import suppress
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
    user = getattr(request, "user", None)
    return Caller(Actor(user.username, "console"), user) if isinstance(user, User) else None


def staff_page(*methods: str, needs: Permission = Permission.READ_ALL) -> Callable[[View], View]:
    """The view gets the caller after the request, and runs in the viewer's time zone."""

    def decorate(view: View) -> View:
        @wraps(view)
        @require_http_methods(list(methods))
        def guarded(request: HttpRequest, **path: Any) -> HttpResponseBase:
            caller = get_caller(request)
            is_let_in = caller and caller.may(needs) and not _lacks_totp(caller)
            # A page that is open must not go on showing what its user has lost.
            if not is_let_in and request.headers.get("HX-Request"):
                return HttpResponseClientRefresh()
            if caller is None:
                return redirect_to_login(
                    request.get_full_path() if request.method == "GET" else "/"
                )
            caller.require(needs)
            if not is_let_in:
                messages.warning(
                    request, "This console takes a second factor. Set one up to go on."
                )
                return redirect("mfa_activate_totp")
            try:
                with timezone.override(_zone(request)):
                    response = view(request, caller, **path)
            except NotFound as error:
                raise Http404(str(error)) from None
            add_never_cache_headers(response)
            return response

        return guarded

    return decorate


def _lacks_totp(caller: Caller) -> bool:
    """A user without a password has their provider's second factor."""
    if not (settings.AGENTOPS_REQUIRE_TOTP and caller.user and caller.user.has_usable_password()):
        return False
    return not Authenticator.objects.filter(user=caller.user, type=Authenticator.Type.TOTP).exists()


def _zone(request: HttpRequest) -> ZoneInfo:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(request.COOKIES["agentops_zone"])
    return ZoneInfo("UTC")
