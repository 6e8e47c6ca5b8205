"""The key that signs seals, exports and archives, and the public keys that are trusted."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from django.conf import settings

from audit.format import Invalid
from audit.format.notes import PublicKey, Signer

# In the folder of the seal files.
PUBLIC_KEYS_FILE = "public-keys"


def signer() -> Signer:
    """Return the signer with this installation's private key."""
    return _signer(settings.AUDIT_SEED)


def trusted_keys() -> set[PublicKey]:
    """Return this installation's public key, and each one that has sealed here before."""
    file = Path(settings.AUDIT_SEALS) / PUBLIC_KEYS_FILE
    keys = {signer().key}
    for line in file.read_text().split() if file.exists() else []:
        # A full disk may have cut a line short. `save_seal` then writes that key again.
        with suppress(Invalid):
            keys.add(PublicKey.parse(line))
    return keys


@cache
def _signer(seed: bytes) -> Signer:
    return Signer(seed)
