"""Reads from the standard OTEL_* variables whether tasks are traced, and where the spans go.

OpenTelemetry's SDK reads the other variables itself.
"""

import os
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

PROTOCOL = "http/protobuf"
# In both pairs, the first variable goes before the second.
ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
PROTOCOL_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
CONTENT_IN_SPANS = ("true", "span_only", "span_and_event")


class Exporter(StrEnum):
    """The values of OTEL_TRACES_EXPORTER that are installed."""

    NONE = "none"
    OTLP = "otlp"
    CONSOLE = "console"


@dataclass(frozen=True)
class TraceSettings:
    """What the variables say. With a `problem`, tracing was asked for and is off."""

    exporter: Exporter = Exporter.NONE
    # Whether spans have arguments, results, messages and the texts of errors.
    has_content: bool = False
    problem: str = ""

    @property
    def is_on(self) -> bool:
        return self.exporter != Exporter.NONE


@cache
def current() -> TraceSettings:
    """Return this process's settings.

    A bad value never stops a process, since these variables are often set for a whole machine.
    """
    has_endpoint = any(map(_value_of, ENDPOINT_VARIABLES))
    exporter = _value_of("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    if _value_of("OTEL_SDK_DISABLED") == "true":
        return TraceSettings()
    if exporter not in list(Exporter):
        return TraceSettings(
            problem=f"Tracing is off, because OTEL_TRACES_EXPORTER is {exporter!r}. "
            f"It must be one of: {', '.join(Exporter)}."
        )
    variable = next(filter(_value_of, PROTOCOL_VARIABLES), None)
    if exporter == Exporter.OTLP and variable and _value_of(variable) != PROTOCOL:
        return TraceSettings(
            problem=f"Tracing is off, because {variable} is {_value_of(variable)!r}, which is not "
            f"installed. Set it to {PROTOCOL}, and use the collector's HTTP port (usually 4318)."
        )
    return TraceSettings(Exporter(exporter), _value_of(CONTENT_VARIABLE) in CONTENT_IN_SPANS)


def _value_of(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
