"""The stored words about deciders and batches. `audit.messages` says how they are stored."""

from audit.messages import Message, Wording


class Decider(Wording):
    """Who has decided, if a name does not say it all. The error of a rejected call has this."""

    DEPUTY_FOR_ABSENT = "{deputy} for {absent}"


class BatchText(Wording):
    """What a batch's request, its events and the errors of its lines say."""

    BATCH_OF_LINES = "{title}: {lines}"
    BATCH_WITH_TOTALS = "{title}: {lines}, {totals}"
    ONE_LINE = "{line_count} line"
    SOME_LINES = "{line_count} lines"
    LINE_BY_NUMBER = "Line {line_numbers}"
    LINES_BY_NUMBER = "Lines {line_numbers}"

    # Why a line has not been sent.
    LINE_DROPPED_BY = "Dropped by {person}"
    LINE_DROPPED_BECAUSE = "Dropped by {person}: {comment}"
    BATCH_STOPPED_BY = "Stopped by {person}."
    BATCH_STOPPED_BECAUSE = "Stopped by {person}: {reason}"
    BATCHS_TASK_ENDED = "Its task ended first."
    NOBODY_DECIDED_BATCH = "nobody decided this high-risk batch in time"

    # How many lines have ended in each way.
    LINES_SUCCEEDED = "{line_count} succeeded"
    LINES_FAILED = "{line_count} failed"
    LINES_DROPPED = "{line_count} dropped"
    LINES_REJECTED = "{line_count} rejected"
    LINES_DENIED = "{line_count} denied"
    LINES_EXPIRED = "{line_count} expired"


def line_count(count: int) -> Message:
    """Return "1 line" or "1,200 lines"."""
    return (BatchText.ONE_LINE if count == 1 else BatchText.SOME_LINES)(line_count=f"{count:,}")
