"""JSON Lines with proofs: a header with the seal, one line for each event, and a signed end."""

import json
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple
from uuid import UUID

from audit.format import NAME, Invalid, merkle
from audit.format.leaves import Record
from audit.format.notes import PublicKey, SealedRoot, Signer, read_signed_lines

END = f"{NAME} end"


class ProvenEvent(NamedTuple):
    """An event with the index of its leaf, and the hashes that lead from there to the root."""

    record: Record
    leaf: int
    path: list[bytes]


def write_lines(
    seal: str, about: dict[str, Any], events: Iterable[ProvenEvent], signer: Signer
) -> Iterator[str]:
    """Yield the lines of a file. The signed end covers every line, so none can be taken out."""
    header = json.dumps({"format": NAME, "seal": seal, "key": str(signer.key)} | about)
    yield f"{header}\n"
    all_lines, count = sha256(f"{header}\n".encode()), 0
    for record, leaf, path in events:
        proof = {
            "leaf": leaf,
            "salt": record.salt.hex,
            "path": [b64encode(sibling).decode() for sibling in path],
        }
        line = f'{record.content()[:-1]}, "proof": {json.dumps(proof)}}}\n'
        all_lines.update(line.encode())
        count += 1
        yield line
    yield json.dumps({"end": signer.sign(END, count, all_lines.hexdigest())}) + "\n"


class Reader:
    """Yields a file's events, each with its proof checked. Raises Invalid, naming the line."""

    def __init__(self, lines: Iterable[bytes], keys: Collection[PublicKey]) -> None:
        self._lines, self._keys = lines, keys
        self.header: dict[str, Any] = {}
        self.count = 0

    def __iter__(self) -> Iterator[ProvenEvent]:
        all_lines, has_ended = sha256(), False
        for number, stored in enumerate(self._lines, 1):
            # Copying may have changed the line ends, and an editor may have added a BOM.
            if not (line := stored.removeprefix(b"\xef\xbb\xbf").strip()):
                continue
            try:
                if has_ended:
                    raise Invalid("it comes after the signed end")
                if not self.header:
                    self._read_header(json.loads(line))
                elif line.startswith(b'{"end"'):
                    has_ended = True
                    self._check_end(json.loads(line)["end"], all_lines.hexdigest())
                else:
                    yield self._read_event(line)
            except Invalid as error:
                # The class is kept, so that a caller can still tell an UntrustedKey.
                raise type(error)(f"Line {number}: {error}.") from None
            except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
                raise Invalid(f"Line {number}: it is not a line of a JSON Lines export.") from None
            all_lines.update(line + b"\n")
        if not has_ended:
            raise Invalid(f"The file is cut off after {self.count:,} events: it has no signed end.")

    def _read_header(self, header: dict[str, Any]) -> None:
        if header["format"] != NAME:
            raise Invalid(f"its format is {str(header['format'])[:40]!r}, and not {NAME}")
        self.seal = SealedRoot.signed(header["seal"], self._keys)
        self.header = header

    def _read_event(self, line: bytes) -> ProvenEvent:
        fields = json.loads(line)
        proof = fields.pop("proof")
        fields["at"] = datetime.fromisoformat(fields["at"])
        fields["body"] = json.dumps(fields["body"])
        fields["task"] = fields["task"] and UUID(fields["task"])
        record = Record(**fields, salt=UUID(proof["salt"]))
        path = [b64decode(sibling) for sibling in proof["path"]]
        if not merkle.includes(self.seal.root, self.seal.size, proof["leaf"], record.hash(), path):
            raise Invalid(f"event {str(record.id)[:20]} is not as it was sealed")
        self.count += 1
        return ProvenEvent(record, proof["leaf"], path)

    def _check_end(self, note: str, digest: str) -> None:
        kind, count, signed_digest = read_signed_lines(note, self._keys)
        if kind != END or int(count) != self.count:
            raise Invalid(f"{count} events were exported, and the file has {self.count}")
        if signed_digest != digest:
            raise Invalid("the header was changed, or lines were swapped or rewritten")
