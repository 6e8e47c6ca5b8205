"""What a check of the trail can find wrong, and what it cannot show.

A verification stores its findings, and an export quotes them, whoever has asked for it. So they are
messages: English in themselves, and translated only when a page shows them.
"""

from audit.messages import Wording


class Finding(Wording):
    """Something that is not as it was sealed."""

    # One event.
    EVENT_CHANGED = "Event {id} of {at} was changed."
    EVENT_SEARCH_CHANGED = "Event {id} of {at} had its search columns changed."
    EVENT_REMOVED = "Event {id} of {at} was removed."
    EVENT_REMOVED_NEARBY = "{finding} It may have been one of these."
    EVENT_CHANGED_WITH_LEAF = "Event {id}, or one near it, was changed with its leaf."
    EVENT_REMOVED_WITH_LEAF = "{event} was removed, with its leaf."
    EVENT_INSERTED = "Event {id} was inserted: it is not sealed, nor waiting to be."
    EVENT_INSERTED_AT = "Event {id} of {at} was inserted: it is not sealed, nor waiting to be."
    EVENT_BACKDATED = (
        "Event {id} of {at} was inserted with a past time. "
        "If the database's clock was set back then, give --clock-step {id}."
    )
    EVENT_BEYOND_SEALS = "No seal covers event {id}, though it has a leaf."

    # One task.
    ABOUT_A_TASK = "Task {id}: {finding}"
    TALLY_IS_GONE = (
        "The signed count of its events was removed or changed, or its key is not known."
    )
    TALLY_DIFFERS = "Its events are not the {count} that its signed count covers."
    FIRST_EVENT_MISSING = "Its first event is missing."

    # The tree and its seals.
    SEAL_UNTRUSTED = "The latest seal is not signed by a trusted key."
    SEAL_UNTRUSTED_HERE = "The latest seal is not signed by a key that this server trusts."
    SEAL_CHANGED = "The seal over {range} was changed."
    SEAL_COPY_DIFFERS = (
        "A seal kept outside the database differs from it over {range}. "
        "The trail was rewritten there, or cut off and carried on."
    )
    PROOFS_CHANGED = "The stored proofs of {range} were changed."
    RANGE_CHANGED = "Something among {range} was changed, with its leaf."
    RANGE_UNREADABLE = "Something among {range} was changed: {detail}"
    TRAIL_CUT_OFF = (
        "The trail was cut off: it has {count} sealed events, and had {earlier}. "
        "{event} is the first that is missing."
    )
    ACTIONS_DIFFER = (
        "The list of actions differs from the events, first at event {id}. "
        "`agentops audit reindex` makes it again."
    )

    # Archives.
    ARCHIVE_FORGED = "The record of the archive {archive} is forged or changed."
    ARCHIVE_CHANGED = "The archive {archive}, of events from {at}, was changed."
    ARCHIVE_FILES_CHANGED = "The files of the archive {archive} were changed."
    ARCHIVE_UNREADABLE = "The archive {archive} cannot be read: {detail}."

    # A verification whose event names no finding.
    VERIFICATION_FAILED = "It failed."


class Location(Wording):
    """Where in the trail a finding is."""

    THE_FIRST_EVENT = "The first event"
    THE_EVENT_AFTER = "The event after event {id} of {at}"
    RANGE_OF_EVENTS = "events {first} to {last}, from {at}"
    RANGE_OF_LEAVES = "leaves {first} to {last}"


class Omission(Wording):
    """What a task's evidence or a search leaves out, although nothing is wrong with the trail."""

    FROM_BEFORE_TALLIES = (
        "Some of this was recorded by an earlier version, which kept no count of a task's events. "
        "Each event here is as it was sealed, and none from that time was found removed. "
        "But only a verification of the whole trail can show that none is missing."
    )
    EVENTS_ARCHIVED = (
        "Events that are in an archive, and not here: {count}. They may name further children. "
        "`agentops audit restore` brings them back."
    )
    EVENTS_DESTROYED = "Events that were destroyed after their time: {count}."
    EVENTS_UNSEALED = "Events that are not sealed yet, and so have no proof: {count}."
    REST_OF_THE_CHAIN = (
        "This work continues another task, or is continued by one. "
        "These have evidence of their own: {tasks}."
    )
    EVENTS_TO_COME = "The work has not ended, so there will be more events."
    RANGE_PARTLY_ARCHIVED = (
        "Up to {count} events of this range are archived, and are left out. "
        "`agentops audit search --archives` reads them."
    )
    RANGE_PARTLY_DESTROYED = "Up to {count} were destroyed after their time."
