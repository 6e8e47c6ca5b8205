"""Signed text in the C2SP signed-note format, and seals in its checkpoint format."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from audit.format import Invalid, UntrustedKey

ED25519 = b"\x01"
DASH = "\u2014"


@dataclass(frozen=True)
class PublicKey:
    """A named Ed25519 key. Its text form is the one that signed notes use."""

    name: str
    raw: bytes

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{b64encode(ED25519 + self.raw).decode()}"

    @classmethod
    def parse(cls, text: str) -> "PublicKey":
        with suppress(ValueError):
            name, _, encoded = text.strip().split("+", 2)
            key = cls(name, b64decode(encoded)[1:])
            if str(key) == text.strip() and len(key.raw) == 32:
                return key
        raise Invalid(f"{text[:40]!r} is no public key. `agentops audit key` prints one.")

    @cached_property
    def id(self) -> bytes:
        return sha256(f"{self.name}\n".encode() + ED25519 + self.raw).digest()[:4]


class Signer:
    """Signs notes with the Ed25519 key that a seed gives."""

    def __init__(self, seed: bytes) -> None:
        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        raw = self._private.public_key().public_bytes_raw()
        self.key = PublicKey(f"agentops/{sha256(raw).hexdigest()[:16]}", raw)

    def sign(self, *lines: object) -> str:
        """Return a note: the lines, an empty line and the signature."""
        text = "".join(f"{line}\n" for line in lines)
        signature = b64encode(self.key.id + self._private.sign(text.encode())).decode()
        return f"{text}\n{DASH} {self.key.name} {signature}\n"

    def seal(self, size: int, root: bytes) -> str:
        """Return the note that seals a tree with this size and root."""
        return self.sign(self.key.name, size, b64encode(root).decode())


def read_signed_lines(note: str, keys: Iterable[PublicKey]) -> list[str]:
    """Return the lines of a note. Raises UntrustedKey unless one of the keys has signed it."""
    text, _, signatures = note.rpartition("\n\n")
    for key in keys:
        for line in signatures.splitlines():
            with suppress(ValueError, InvalidSignature):
                signed = b64decode(line.removeprefix(f"{DASH} {key.name} "), validate=True)
                if signed[:4] == key.id:
                    Ed25519PublicKey.from_public_bytes(key.raw).verify(
                        signed[4:], f"{text}\n".encode()
                    )
                    return text.split("\n")
    raise UntrustedKey("it is not signed by a trusted key")


@dataclass(frozen=True)
class SealedRoot:
    """What a seal says: the name of its key, and the size and the root of the tree."""

    origin: str
    size: int
    root: bytes

    @classmethod
    def parse_unverified(cls, note: str) -> "SealedRoot":
        """Read a seal's note without checking its signature."""
        try:
            origin, size, root = note.partition("\n\n")[0].split("\n")
            return cls(origin, int(size), b64decode(root, validate=True))
        except ValueError:
            raise Invalid("it is not a seal") from None

    @classmethod
    def signed(cls, note: str, keys: Iterable[PublicKey]) -> "SealedRoot":
        """Read a seal's note. Raises UntrustedKey unless one of the keys has signed it."""
        return cls.parse_unverified("\n".join(read_signed_lines(note, keys)))


def is_trusted_seal(note: str, keys: Iterable[PublicKey]) -> bool:
    """Whether the note is a seal that one of the keys has signed."""
    try:
        SealedRoot.signed(note, keys)
    except Invalid:
        return False
    return True
