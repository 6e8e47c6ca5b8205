"""Runs verifications, and records their results.

The command makes one pass from start to end. The clock makes two passes by turns, a step at a time:
one follows the newest seals, and the other goes through the whole trail again and again. After each
step it rests for many times as long as the step took, so that tasks keep the machine.

A failure stays until a whole pass that began after it has found nothing.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from time import monotonic

from django.conf import settings
from django.db import transaction

from audit import archives, messages, sealing, signing, trail, tree
from audit.actors import SYSTEM, Actor
from audit.format import Invalid
from audit.format.notes import PublicKey
from audit.models import Pending
from audit.now import now
from audit.verification import state as stored_state
from audit.verification.state import FAILED, PASSED, Pass, Result, State
from audit.verification.verifier import Verifier

LEAVES_AT_ONCE = 2000
LEAVES_IN_A_CLOCK_STEP = 500
CLOCK_SECONDS = 1
# The clock rests for this many times as long as it has worked, unless somebody waits for the run.
REST_FACTOR = 50
# For a run that somebody waits for, it works this long between two rests of CLOCK_SECONDS.
REQUESTED_WORK_SECONDS = 0.5
BETWEEN_PASSES = timedelta(seconds=30)
# The clock records a result that has not changed this often, and no more.
RECORD_EVERY = timedelta(days=1)
# They may be in a storage that charges for each download.
READ_ARCHIVE_FILES_EVERY = timedelta(days=1)


def verify(
    actor: Actor,
    keys: Collection[PublicKey],
    seals: Path,
    progress: Callable[[int], object],
    clock_steps: Collection[int] = (),
) -> Result:
    """Verify the whole trail now, and record the result in it.

    `seals` is the folder of the seal files. `progress` is called with each number of leaves done.
    `clock_steps` are the events at which the database's clock is known to have gone back. They are
    remembered for later runs.
    """
    with archives.exclusive_lock():
        state, run = stored_state.load(), Pass(requested_by=actor)
        state.clock_steps.update(clock_steps)
        verifier = Verifier(run, keys, seals, state.clock_steps, LEAVES_AT_ONCE)
        verifier.aim_at_latest_seal()
        done = 0
        while verifier.step():
            progress(run.next_leaf - done)
            done = run.next_leaf
        result = _result_of(run)
        is_as_the_clock = (set(keys), seals) == (signing.trusted_keys(), Path(settings.AUDIT_SEALS))
        result.needs_command = bool(result.findings) and not is_as_the_clock
        with transaction.atomic():
            # A pass that began earlier may have gone past what this one has found.
            _restart_whole_pass(state)
            _conclude(state, run, result)
            stored_state.save(state)
    if not result.findings:
        # Seal the result here, because there may be no clock running to do it.
        with suppress(Invalid):
            sealing.check_key_and_seal()
    return result


def request(actor: Actor) -> None:
    """Ask the clock for a whole pass at a quicker pace, unless one has been asked for already."""
    if stored_state.current_status().requested_by is None:
        stored_state.set_requester(actor)


class Background:
    """The clock's job. Call it every CLOCK_SECONDS.

    It need not be called until `is_due`, unless there is a new seal or somebody asks for a run.
    """

    def __init__(self) -> None:
        self.rests_until = 0.0
        # When the last whole pass ended, if there has been nothing to do since.
        self.idle_since: datetime | None = None

    def is_due(self, moment: datetime) -> bool:
        """Return whether it has rested, and has a pass to go on with or to begin."""
        has_work = self.idle_since is None or abs(moment - self.idle_since) >= BETWEEN_PASSES
        return has_work and monotonic() >= self.rests_until

    def __call__(self) -> None:
        started, self.idle_since = monotonic(), None
        if started < self.rests_until and stored_state.requester() is None:
            return
        with transaction.atomic():
            is_requested = step()
            self.idle_since = _idle_since(stored_state.load())
        while is_requested and monotonic() - started < REQUESTED_WORK_SECONDS:
            is_requested = step()
        rest = 0 if is_requested else (monotonic() - started) * REST_FACTOR
        self.rests_until = monotonic() + rest


@transaction.atomic
def step() -> bool:
    """Take one step of each of the clock's passes. Returns whether somebody waits for more."""
    # This also leaves the work to one clock at a time.
    if not archives.try_lock():
        return False
    state = stored_state.load()
    before = state.model_copy(deep=True)
    if actor := stored_state.requester():
        state.whole = _new_pass(state, actor)
    elif state.whole is None and _is_pass_due(state):
        state.whole = _new_pass(state, None)
    if state.newest:
        _follow_newest(state, state.newest)
    if state.whole:
        _go_on_with_whole(state, state.whole)
    if actor:
        stored_state.set_requester(None)
    if state != before:
        stored_state.save(state)
    return bool(state.whole and state.whole.requested_by)


def _idle_since(state: State) -> datetime | None:
    is_behind = state.newest and state.newest.next_leaf < tree.sealed_size()
    return state.result.at if state.result and not (state.whole or is_behind) else None


def _is_pass_due(state: State) -> bool:
    return state.result is None or abs(now() - state.result.at) >= BETWEEN_PASSES


def _new_pass(state: State, actor: Actor | None) -> Pass:
    # A pass that skipped the files must not clear a failure that one of them has caused.
    must_read = actor or stored_state.current_status().has_failed
    read_at = state.archive_files_read_at
    is_due = read_at is None or abs(now() - read_at) >= READ_ARCHIVE_FILES_EVERY
    run = Pass(requested_by=actor, reads_archive_files=bool(must_read or is_due))
    _verifier(state, run).aim_at_latest_seal()
    return run


def _restart_whole_pass(state: State) -> None:
    actor = state.whole.requested_by if state.whole else None
    state.whole = _new_pass(state, actor) if actor else None


def _verifier(state: State, run: Pass) -> Verifier:
    keys, seals = signing.trusted_keys(), Path(settings.AUDIT_SEALS)
    return Verifier(run, keys, seals, state.clock_steps, LEAVES_IN_A_CLOCK_STEP)


def _follow_newest(state: State, run: Pass) -> None:
    verifier = _verifier(state, run)
    verifier.aim_at_latest_seal()
    if run.next_leaf < run.size:
        verifier.check_next_leaves()
        state.newest_checked_at = now() if run.next_leaf == run.size else state.newest_checked_at
    if run.findings:
        _restart_whole_pass(state)
        _conclude(state, run, _result_of(run))


def _go_on_with_whole(state: State, run: Pass) -> None:
    is_unfinished = _verifier(state, run).step()
    has_failed_before = bool(state.result and state.result.findings)
    if not is_unfinished:
        state.whole = None
        if run.reads_archive_files:
            state.archive_files_read_at = now()
        # What a command has found with other seals or keys stands, and is told again.
        held = state.result if state.result and state.result.needs_command else None
        _conclude(state, run, held.model_copy(update={"at": now()}) if held else _result_of(run))
    elif run.findings and not has_failed_before:
        # The rest of the pass may take hours.
        _conclude(state, run, _result_of(run))


def _result_of(run: Pass) -> Result:
    return Result(
        at=now(),
        by=(run.requested_by or SYSTEM).name,
        findings=[text for _, text in run.findings],
        sealed=run.size,
        archived=run.archived,
        destroyed=run.destroyed,
        unsealed=Pending.objects.count(),
        anchored=run.anchored,
    )


def _conclude(state: State, run: Pass, result: Result) -> None:
    """Make this the last result. It goes into the trail if it is news, or if a person has asked."""
    state.result = result
    if result.findings:
        state.newest = state.newest_checked_at = None
    elif state.newest is None or state.newest.next_leaf < run.next_leaf:
        state.newest = run.model_copy(update={"requested_by": None}, deep=True)
    action = FAILED if result.findings else PASSED
    last = stored_state.last_recorded()
    is_old_news = last and last.action == action and abs(result.at - last.at) < RECORD_EVERY
    if run.requested_by or not is_old_news:
        body: dict[str, object] = {"sealed": result.sealed, "findings": result.findings}
        if result.findings:
            body |= messages.message_field("findings", result.findings)
        trail.append(action, run.requested_by or SYSTEM, body)
