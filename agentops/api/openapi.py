"""Completes the OpenAPI document that Ninja generates: error responses and operation ids."""

from typing import Any

from ninja import NinjaAPI
from ninja.openapi.schema import OpenAPISchema
from ninja.operation import Operation

from agentops.api.errors import CONTENT_TYPE

ERROR_DESCRIPTIONS = {
    400: "A header cannot be read",
    401: "No valid token",
    403: "The wrong role or group, or a maker deciding",
    404: "No such thing, or another agent's",
    408: "The body did not arrive in time",
    409: "It is stale, or has lost a race",
    413: "The request is too large",
    422: "Bad input",
    429: "Too many requests",
    503: "The database did not answer, or the server is too busy",
}
PROBLEM_FIELDS = {"type": "string", "title": "string", "status": "integer", "detail": "string"}
PROBLEM = {
    "description": "An RFC 9457 problem document",
    "type": "object",
    "properties": {name: {"type": kind} for name, kind in PROBLEM_FIELDS.items()},
    "required": list(PROBLEM_FIELDS),
}
RETRY_AFTER = {"description": "Seconds", "required": True, "schema": {"type": "integer"}}
# Ninja puts a view's module into its operation id, and generated clients name their methods after
# that id. The ids of these modules' routes were published under other module names.
MODULE_IN_OPERATION_ID = {
    "task_actions": "operating",
    "tools": "catalogue",
    "schedules": "catalogue",
    "policy": "controls",
    "limits": "controls",
    "breakers": "controls",
}


class DescribedAPI(NinjaAPI):
    """A Ninja API whose document also lists the errors of each route."""

    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        document = super().get_openapi_schema(**options)
        document["components"]["schemas"]["Problem"] = PROBLEM
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                operation["responses"] = operation["responses"] | _error_responses(method, path)
        return document

    def get_openapi_operation_id(self, operation: Operation) -> str:
        view = operation.view_func
        module = view.__module__.removeprefix("agentops.api.")
        return f"agentops_api_{MODULE_IN_OPERATION_ID.get(module, module)}_{view.__name__}"


def _error_responses(method: str, path: str) -> dict[int, Any]:
    """Describe the errors that a route can answer with."""
    content = {CONTENT_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    responses: dict[int, Any] = {
        status: {"description": description, "content": content}
        for status, description in ERROR_DESCRIPTIONS.items()
    }
    responses[429]["headers"] = {"Retry-After": RETRY_AFTER}
    # A path without a parameter names nothing that could be missing.
    if "{" not in path:
        del responses[404]
    # Of the routes that only read, just the feed takes a place that can become stale.
    if method == "get" and not path.endswith("/audit/feed"):
        del responses[409]
    return responses
