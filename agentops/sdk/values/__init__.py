"""Turns Python values into the JSON that is stored, and back."""

from agentops.sdk.values.codec import UNTYPED, Codec, as_text, parse_json
from agentops.sdk.values.plain_json import MAX_VALUE_BYTES, Json, digest, storable

__all__ = [
    "MAX_VALUE_BYTES",
    "UNTYPED",
    "Codec",
    "Json",
    "as_text",
    "digest",
    "parse_json",
    "storable",
]
