from contextlib import suppress
from functools import cache
from pathlib import Path

from django.conf import settings

from audit.format import Invalid
from audit.format.notes import PublicKey, Signer

PUBLIC_KEYS_FILE = "public-keys"


def signer() -> Signer:
    return _signer(settings.AUDIT_SEED)


def trusted_keys() -> set[PublicKey]:
    """This installation's own, and each that a clock has sealed with before."""
    file = Path(settings.AUDIT_SEALS) / PUBLIC_KEYS_FILE
    keys = {signer().key}
    for line in file.read_text().split() if file.exists() else []:
        # A full disk may have cut a line short. `keep` then writes that key again.
        with suppress(Invalid):
            keys.add(PublicKey.parse(line))
    return keys


@cache
def _signer(seed: bytes) -> Signer:
    return Signer(seed)
