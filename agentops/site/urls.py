from django.urls import include, path

from agentops.api import probes, problems
from agentops.api.routes import api

urlpatterns = [
    path("healthz", probes.alive),
    path("readyz", probes.ready),
    path("metrics", probes.scrape),
    path("api/v1/", api.urls),
    path("api/<path:rest>", problems.no_such_route),
    path("", include("agentops.console.urls")),
]
handler400 = "agentops.console.access.bad_request"
