"""Sign-in and role checks for every page."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any
from zoneinfo import ZoneInfo

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponseBase
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRefresh

from agentops.accounts.callers import Caller, Permission
from agentops.accounts.models import User
from audit.actors import Actor

View = Callable[..., HttpResponseBase]


def caller_of(request: HttpRequest) -> Caller | None:
    user = getattr(request, "user", None)
    return Caller(Actor(user.username, "console"), user) if isinstance(user, User) else None


def staff_page(*methods: str, needs: Permission = Permission.READ_ALL) -> Callable[[View], View]:
    """The view gets the caller after the request, and runs in the viewer's time zone."""

    def decorate(view: View) -> View:
        @wraps(view)
        @require_http_methods(list(methods))
        def guarded(request: HttpRequest, **path: Any) -> HttpResponseBase:
            caller = caller_of(request)
            if caller is None:
                if request.headers.get("HX-Request"):
                    return HttpResponseClientRefresh()
                return redirect_to_login(
                    request.get_full_path() if request.method == "GET" else "/"
                )
            caller.require(needs)
            with timezone.override(_zone(request)):
                response = view(request, caller, **path)
            add_never_cache_headers(response)
            return response

        return guarded

    return decorate


def _zone(request: HttpRequest) -> ZoneInfo:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(request.COOKIES["agentops_zone"])
    return ZoneInfo("UTC")
