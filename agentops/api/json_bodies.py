"""Parses the JSON of requests, and renders the JSON of responses."""

import logging
from datetime import datetime
from subprocess import SubprocessError
from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpRequest
from ninja.parser import Parser
from ninja.renderers import JSONRenderer
from ninja.responses import NinjaJSONEncoder

from agentops.api import oversized
from agentops.api.scheduler import ServerBusy
from agentops.sdk.errors import Unstorable
from agentops.sdk.values import Json, parse_json
from agentops.sdk.values.plain_json import MAX_DEPTH, MAX_VALUE_BYTES
from audit.text import replace_non_finite

logger = logging.getLogger(__name__)

REPORT_VIEWS = ("report_call", "report_hosted_call")


class ValueTooLarge(ValidationError):
    """A value in the body is too large or too deep to store."""

    def __init__(self, value: oversized.OversizedValue) -> None:
        super().__init__(f"The {value.name} cannot be stored: {value.cause}.")
        self.value = value


def refuse_oversized(body: bytes, *, levels: int) -> None:
    """Raise ValueTooLarge if a value, `levels` objects deep in the body, is past a limit."""
    try:
        value = oversized.find(body, levels, MAX_VALUE_BYTES, MAX_DEPTH)
    except (OSError, SubprocessError) as error:
        logger.warning("A large body could not be measured: %r", error)
        raise ServerBusy from error
    if value:
        raise ValueTooLarge(value)


class StrictParser(Parser):
    """Measures a large body first, and then parses it by the rules for stored values."""

    def parse_body(self, request: HttpRequest) -> Json:
        try:
            refuse_oversized(request.body, levels=1)
        except ValueTooLarge as error:
            is_report = request.resolver_match and request.resolver_match.url_name in REPORT_VIEWS
            if is_report and error.value.name == "result":
                # The call has been made, so its report is accepted without the result.
                return error.value.plain_fields | {"result": Unstorable(error.value.cause)}
            raise
        return parse_json(request.body)


class MicrosecondEncoder(NinjaJSONEncoder):
    """Writes times in full. Cut to Django's milliseconds, they could not be used as filters."""

    def default(self, o: Any) -> Any:
        if isinstance(o, datetime):
            return o.isoformat().replace("+00:00", "Z")
        return super().default(o)


class FiniteRenderer(JSONRenderer):
    """Replaces NaN and the infinities, which JSON does not have."""

    encoder_class = MicrosecondEncoder

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> Any:
        return super().render(request, replace_non_finite(data), response_status=response_status)
