"""The OpenAPI document. Ninja lists only what a route returns, so the errors are added here."""

from typing import Any

from ninja import NinjaAPI
from ninja.openapi.schema import OpenAPISchema

from agentops.api.errors import CONTENT_TYPE

MEANINGS = {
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
FIELDS = {"type": "string", "title": "string", "status": "integer", "detail": "string"}
PROBLEM = {
    "description": "An RFC 9457 problem document",
    "type": "object",
    "properties": {name: {"type": kind} for name, kind in FIELDS.items()},
    "required": list(FIELDS),
}
RETRY_AFTER = {"description": "Seconds", "required": True, "schema": {"type": "integer"}}


class DescribedAPI(NinjaAPI):
    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        document = super().get_openapi_schema(**options)
        document["components"]["schemas"]["Problem"] = PROBLEM
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                lacks = {404: "{" not in path, 409: method == "get"}
                errors = {status: _error(status) for status in MEANINGS if not lacks.get(status)}
                operation["responses"] = operation["responses"] | errors
        return document


def _error(status: int) -> dict[str, Any]:
    content = {CONTENT_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    headers = {"headers": {"Retry-After": RETRY_AFTER}} if status == 429 else {}
    return {"description": MEANINGS[status], "content": content} | headers
