from django.urls import include, path

from agentops.api import problems
from agentops.api.routes import api
from agentops.site import health

urlpatterns = [
    path("healthz", health.alive),
    path("readyz", health.ready),
    path("api/v1/", api.urls),
    path("api/<path:rest>", problems.no_such_route),
    path("", include("agentops.console.urls")),
]
