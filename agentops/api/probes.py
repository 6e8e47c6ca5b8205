"""/healthz, /readyz and /metrics, for load balancers and Prometheus."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from agentops.accounts.callers import Permission
from agentops.api.auth import caller_for_request
from agentops.api.errors import NO_TOKEN, problem
from agentops.health import metrics, readiness
from agentops.sdk.errors import suggest


@require_safe
def alive(request: HttpRequest) -> HttpResponse:
    """Answer 200 for as long as the web process runs, without asking any other server."""
    return HttpResponse("ok\n", content_type="text/plain")


@require_safe
@never_cache
def ready(request: HttpRequest) -> HttpResponse:
    """Report on each part of the installation, and answer 503 if a needed one is down.

    `?need=` names the parts that count, because people can decide and halt with the database alone.
    """
    needed = request.GET.get("need", "").replace(",", " ").split() or readiness.PART_NAMES
    for name in needed:
        if name not in readiness.PART_NAMES:
            suggestion = suggest(name[:50], readiness.PART_NAMES)
            return problem(422, f"There is no part {name[:50]!r}. {suggestion}")
    parts = readiness.check_parts()
    is_ready = all(parts[name].is_ok for name in needed)
    details = {name: {"ok": part.is_ok, "detail": part.detail} for name, part in parts.items()}
    return JsonResponse({"ready": is_ready} | details, status=200 if is_ready else 503)


@require_safe
@never_cache
def scrape(request: HttpRequest) -> HttpResponse:
    """Return the metrics in Prometheus's format. They count the teams that the caller sees."""
    caller = caller_for_request(request)
    if caller is None:
        return problem(401, NO_TOKEN)
    if not caller.may(Permission.READ_ALL):
        return problem(403, Permission.READ_ALL.refusal)
    collector = metrics.Collector(caller.visible_teams)
    return HttpResponse(generate_latest(collector), content_type=CONTENT_TYPE_LATEST)
