import gzip
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from agentops.commands.audit import AddParser, progress_bar
from agentops.commands.base import AgentOpsCommand
from audit import sealing, signing, verification
from audit.actors import SERVER
from audit.format import Invalid, jsonl
from audit.format.notes import PublicKey


def add_verbs(add: AddParser) -> None:
    verifier = add("verify", help="check the trail, or an export; exits 1 on tampering")
    verifier.add_argument("file", nargs="?", type=Path, help="an export or an archive")
    verifier.add_argument(
        "--key", action="append", help="the public key to trust, or a file with it"
    )
    verifier.add_argument("--seals", type=Path, help="another copy of the folder of seals")
    verifier.add_argument(
        "--clock-step",
        type=int,
        action="append",
        default=[],
        metavar="EVENT",
        help="the database's clock is known to have gone back at this event",
    )
    verifier.set_defaults(act=verify)
    add("key", help="print the public key").set_defaults(act=print_key)


def print_key(command: AgentOpsCommand, **_: Any) -> None:
    command.say(str(signing.signer().key))


def verify(
    command: AgentOpsCommand,
    *,
    file: Path | None,
    key: list[str] | None,
    seals: Path | None,
    clock_step: list[int],
    **_: Any,
) -> None:
    keys = {each for given in key for each in _keys(given)} if key else signing.trusted_keys()
    if file:
        _verify_file(command, file, keys)
        return
    if seals and not seals.is_dir():
        raise CommandError(f"{seals} is no folder.")
    with progress_bar("Verifying", sealing.current_status().sealed) as progress:
        result = verification.verify(
            SERVER, keys, seals or settings.AUDIT_SEALS, progress.update, clock_step
        )
    for finding in result.findings:
        command.say(finding)
    if result.findings:
        raise CommandError("The trail is not as it was sealed.")
    command.say(
        f"All {result.sealed:,} sealed events are as they were. Archived: {result.archived:,}. "
        f"Destroyed after their time: {result.destroyed:,}. Not sealed yet: {result.unsealed:,}."
    )
    if result.anchored < result.sealed:
        command.say(
            f"Warning: the seals outside the database cover only {result.anchored:,} of them, "
            "so a cut at the end could go unseen. Run this where the clock keeps its seals."
        )


def _verify_file(command: AgentOpsCommand, file: Path, keys: set[PublicKey]) -> None:
    try:
        with (
            file.open("rb") as stored,
            gzip.open(stored) if file.suffix == ".gz" else nullcontext(stored) as text,
            progress_bar("Verifying", file.stat().st_size, "B") as progress,
        ):
            reader = jsonl.Reader(text, keys)
            for _ in reader:
                if reader.count % 1000 == 0 and stored.seekable():
                    progress.update(stored.tell() - progress.n)
    except (OSError, EOFError, zlib.error) as error:
        raise CommandError(f"{file} cannot be read: {error}") from None
    except Invalid as error:
        hint = " Give its public key with --key." * ("trusted key" in str(error))
        raise CommandError(f"{error}{hint}") from None
    command.say(f"All {reader.count:,} events are as {reader.seal.origin} sealed them.")
    for name in ("query", "left_out"):
        if reader.header.get(name):
            command.say(f"{name.replace('_', ' ').capitalize()}: {reader.header[name]}")


def _keys(given: str) -> list[PublicKey]:
    text = Path(given).read_text("utf-8-sig", "replace") if Path(given).is_file() else given
    return [PublicKey.parse(each) for each in text.split() or [""]]
