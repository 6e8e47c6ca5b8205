"""Turns Python values into the JSON that is stored, and back, without changing them.

Start with `codec`, which lists the steps. It uses the other modules:

- `plain_json` writes a value as JSON that says nothing about its type.
- `equality` decides whether the value that is read back is the one that was sent.
- `tags` describes what is added to the JSON if it is not. `tag_writer` adds that, and
  `tag_reader` reads it.
- `expected_types` says which classes an annotation allows at each place in a value.
"""

from agentops.sdk.values.codec import UNTYPED, Codec
from agentops.sdk.values.plain_json import (
    MAX_VALUE_BYTES,
    Json,
    as_text,
    digest,
    parse_json,
    storable,
)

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
