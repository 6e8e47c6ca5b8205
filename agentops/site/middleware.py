"""Lets the probes answer under any Host header.

Kubernetes and load balancers send the machine's own address, which nobody can list in advance.
Django checks the header because pages build links from it, and a probe builds none.
"""

from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.http import HttpRequest
from django.utils.decorators import sync_and_async_middleware

Handler = Callable[[HttpRequest], Any]


@sync_and_async_middleware
def ignore_host_of_probes(get_response: Handler) -> Handler:
    """Replace a probe's Host with one that is always allowed. This middleware has to come first."""

    def respond(request: HttpRequest) -> Any:
        if request.path_info in settings.PROBE_PATHS:
            request.META["HTTP_HOST"] = "localhost"
        return get_response(request)

    return markcoroutinefunction(respond) if iscoroutinefunction(get_response) else respond
