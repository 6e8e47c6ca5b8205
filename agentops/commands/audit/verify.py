"""`agentops audit verify`, `reindex` and `key`: check the trail or an export against its seals."""

from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from agentops.commands.audit import AddParser, progress_bar, verify_file
from agentops.commands.base import AgentOpsCommand
from audit import sealing, signing
from audit.actions import index
from audit.actors import SERVER
from audit.format.notes import PublicKey
from audit.verification import runs


def add_verbs(add: AddParser) -> None:
    """Declare this module's verbs and their options."""
    verify_parser = add("verify", help="check the trail, or an export; exits 1 on tampering")
    verify_parser.add_argument("file", nargs="?", type=Path, help="an export or an archive")
    verify_parser.add_argument(
        "--key", action="append", help="the public key to trust, or a file with it"
    )
    verify_parser.add_argument("--seals", type=Path, help="another copy of the folder of seals")
    verify_parser.add_argument(
        "--clock-step",
        type=int,
        action="append",
        default=[],
        metavar="EVENT",
        help="the database's clock is known to have gone back at this event",
    )
    verify_parser.set_defaults(run_verb=verify)
    add("reindex", help="make the list of actions again").set_defaults(run_verb=reindex)
    add("key", help="print the public key").set_defaults(run_verb=print_key)


def print_key(command: AgentOpsCommand, **_: Any) -> None:
    command.say(str(signing.signer().key))


def reindex(command: AgentOpsCommand, **_: Any) -> None:
    """Derive the list of actions from the events again."""
    index.clear()
    with progress_bar("Indexing", index.backlog()) as progress:
        index.follow_to_the_end(progress.update)
    command.say("The list of actions has been made again.")


def verify(
    command: AgentOpsCommand,
    *,
    file: Path | None,
    key: list[str] | None,
    seals: Path | None,
    clock_step: list[int],
    **_: Any,
) -> None:
    """Verify the file if one is given, and otherwise the trail in the database."""
    keys = verify_file.read_keys(key) if key else signing.trusted_keys()
    if file:
        for line in verify_file.verify(file, keys):
            command.say(line)
    else:
        _verify_trail(command, keys, seals, clock_step)


def _verify_trail(
    command: AgentOpsCommand, keys: set[PublicKey], seals: Path | None, clock_steps: list[int]
) -> None:
    if seals and not seals.is_dir():
        raise CommandError(f"{seals} is no folder.")
    with progress_bar("Verifying", sealing.current_status().sealed) as progress:
        result = runs.verify(
            SERVER, keys, seals or settings.AUDIT_SEALS, progress.update, clock_steps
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
