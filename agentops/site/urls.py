"""The root URLs: the health checks, the API and the console. `asgi` serves /mcp itself."""

from django.urls import include, path, re_path

from agentops.api import errors, probes
from agentops.api.routes import api

urlpatterns = [
    path("healthz", probes.alive),
    path("readyz", probes.ready),
    path("metrics", probes.scrape),
    path("api/v1/", api.urls),
    # Everything else under api/. A <path:…> would not match a line break.
    path("api/", include([re_path("", errors.no_such_route)])),
    path("", include("agentops.console.urls")),
]
handler400 = "agentops.console.views.errors.bad_request"
handler500 = "agentops.console.views.errors.server_error"
