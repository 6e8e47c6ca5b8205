"""What load balancers and Prometheus ask."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from agentops.accounts.callers import Permission
from agentops.api.errors import NO_TOKEN, problem
from agentops.api.schemas import caller_of
from agentops.health import metrics, readiness
from agentops.sdk.errors import suggest


@require_safe
def alive(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok\n", content_type="text/plain")


@require_safe
@never_cache
def ready(request: HttpRequest) -> HttpResponse:
    """`need` names the parts that count. People can decide and halt with the database alone."""
    needed = request.GET.get("need", "").replace(",", " ").split() or readiness.PART_NAMES
    for name in set(needed) - set(readiness.PART_NAMES):
        return problem(
            422, f"There is no part {name[:50]!r}. {suggest(name[:50], readiness.PART_NAMES)}"
        )
    found = readiness.check_parts()
    is_ready = all(found[name].is_ok for name in needed)
    told = {name: {"ok": part.is_ok, "detail": part.detail} for name, part in found.items()}
    return JsonResponse({"ready": is_ready} | told, status=200 if is_ready else 503)


@require_safe
@never_cache
def scrape(request: HttpRequest) -> HttpResponse:
    if (caller := caller_of(request)) is None:
        return problem(401, NO_TOKEN)
    if not caller.may(Permission.READ_ALL):
        return problem(403, Permission.READ_ALL.refusal)
    return HttpResponse(generate_latest(metrics.Collector()), content_type=CONTENT_TYPE_LATEST)
