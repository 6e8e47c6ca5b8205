"""Updates and compiles the Chinese catalogue, and lists the texts that still need a translation."""

import sys

from tests.languages import catalogue

missing = catalogue.update()
for message in missing:
    print(f"{message.locations[0][0]}: {message.id!r}")
if missing:
    sys.exit(f"Translate these {len(missing)} in {catalogue.SOURCE.name}, and run this again.")
