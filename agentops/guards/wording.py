"""The guards' own sentences that are stored: in breakers, requests, batches and the trail."""

from audit.messages import Wording


class BreakerReason(Wording):
    """Why a breaker has opened or closed."""

    BREAKER_TRIPPED = "Tripped by {person}: {reason}"
    BREAKER_RESET = "Reset by {person}: {reason}"
    TEAM_STOPPED = "Stopped by {person}: {reason}"
    TEAM_RESUMED = "Resumed by {person}: {reason}"

    HELD_FOR_AMOUNT = "{figures} It is held until that call is decided."
    AMOUNT_IS_USUAL = "The amount is no longer unusual."
    AMOUNT_IS_DECIDED = "The unusual call has been decided."

    ATTEMPTS_IN_A_ROW = "{count} attempts in a row failed, the last with {last_error}"
    TASKS_IN_A_ROW = "{count} tasks in a row failed, the last with {last_error}"
    PRIVATE_ERROR = "an error that only its team can read, on its task."
    PROBE_GOT_THROUGH = "Its probe got through."

    PACE_IS_UNUSUAL = (
        "It made {recent} calls in a minute, and its busiest of the past week had {busiest}. "
        "It is held to {ceiling} a minute."
    )
    PACE_IS_USUAL = "Its pace is no longer unusual."


class LimitSize(Wording):
    """What a limit allows.

    Stored approvals have the English in their grounds, so rewording it would ask for them again.
    """

    CALLS_AT_ONCE = "{count} at once"
    CALLS_IN_WINDOW = "{count} calls in {window}"
    AMOUNT_IN_WINDOW = "{amount} in {window}"
    AMOUNT_IN_ONE_CALL = "{amount} in one call"
    LIMIT_BY = "{size}, by {by}"


class LoopNote(Wording):
    """Why a call would be a loop. It goes into the step's error."""

    LOOP_OF_WRITES = "it has proposed this same write {times}, and {count} succeeded"
    LOOP_OF_WRITES_ALL_RAN = "it has proposed this same write {times}, and each succeeded"
    LOOP_OF_WRITES_NONE_RAN = "it has proposed this same write {times}, and none succeeded"
    LOOP_OF_ONE_CALL = "it has just made this same call {times}, and learnt nothing new"
    LOOP_OF_CALLS = "it has just made a cycle of {count} calls {times}, and learnt nothing new"

    LOOPED_ONCE = "once"
    LOOPED_TWICE = "twice"
    LOOPED_OFTEN = "{count} times"


class ChangeNote(Wording):
    """What is said of a request to release the kill switch or to change the policy."""

    RELEASE_THE_SWITCH = "Release the kill switch"
    REPLACE_THE_POLICY = "Replace version {number} of the policy"
    HALTED_BY = "Halted by {person}: {reason}"
    SWITCH_TRIPPED_AGAIN = "The switch was tripped again."
    SWITCH_IS_RELEASED = "The switch has been released."
    POLICY_CAME_FIRST = "Version {number} of the policy came first."


class PolicyWarning(Wording):
    """What is probably a slip in a policy. `policy.lint` finds these."""

    ON_POLICY_LINE = "Line {line}: {remark}"

    POLICY_IS_BLANK = "it says nothing, so only the defaults apply."
    DECLARED_BY_AN_APP = "an app declares {name}, so this is not used."
    AMOUNTS_ARE_UNKNOWN = "every amount of {name} is unknown: {cause}."
    NOBODY_OVERSEES = "no group is under `oversee`, so only the server can change this policy."
    NO_TEAMS_TO_OVERSEE = "there are no teams, so everyone sees everything."
    TEAM_COMES_FROM_TOOLS = "a task of {name} gets its team from its tools, so this is not used."
    FITS_SEVERAL_TEAMS = "{name} fits the patterns of several teams, so it cannot run."
    GROUP_IS_OUTSIDE_TEAM = (
        "the group {group} is not in the team {teams}, "
        "so it cannot see the requests that would wait for it."
    )
    RULE_HAS_NO_SHELL = "none of its tools has `coding_agent: shell`, so this never applies."
    ARGUMENT_AMOUNT_IS_TEXT = (
        "an amount in the arguments is text. The variable `amount` is a number."
    )
    TESTS_COMMAND_TEXT = "a test of the text also allows what is joined to it. Use `command`."
    POLICY_LACKS_VARIABLE = "there is no variable {name}. {hint}"
    POLICY_LACKS_TOOL = "there is no tool {name}. {hint}"
    POLICY_LACKS_WORKFLOW = "there is no workflow {name}. {hint}"
    TOOL_LACKS_ARGUMENT = "{name} has no argument {parameter}. {hint}"
    TOOL_DECLARES_NO_AMOUNT = "{name} declares no amount, so this never applies to it."
    FALLBACK_NOT_COVERED = "this covers {name}, but not its fallback {other}."


class AccessNote(Wording):
    """What a change of the policy's teams would mean. `policy.access_changes` finds these."""

    NO_OPERATOR_OVERSEES = (
        "No operator would oversee all teams, so only the server could change the policy."
    )
    TEAM_NEEDS_A_CHANNEL = (
        "Notices about the work of {team} go only to a channel that is for that team, "
        "for one of its groups, or for all teams."
    )
    TEAM_WOULD_BE_GONE = (
        "The team {team} would be gone. A new name starts afresh: limits by team, known "
        "payees and usual amounts do not carry over."
    )
    WORK_LEAVES_STOPPED_TEAM = (
        "The team {team} is stopped. "
        "The stop would not hold new work that this change takes out of the team."
    )
    OPEN_TASKS_KEEP_TEAM = "Open tasks of {name} keep {owner}: {count}."
    SEEN_BY_EVERYONE = "Everyone would see them."
    SEEN_BY_OVERSEERS = "Only those who oversee all teams would see them."
    CALLS_WOULD_BE_DENIED = "Their calls of the tools of {owner} would be denied."

    WORK_OF_ALL_TEAMS = "All teams, and the policy"
    WORK_OF_ONE_TEAM = "The work of {team}"
    WORK_THAT_MOVES = "New work of {names}, which would move from {old} to {new}"
    NAMES_AND_MORE = "{names} and {count} more"
    OWNED_BY_NO_TEAM = "no team"
    OWNED_BY_SEVERAL_TEAMS = "several teams"
    OWNED_BY_TEAM = "the team {team}"


class VerdictNote(Wording):
    """What a policy makes of a call, and the terms of its review."""

    VERDICT_ALLOW = "allow"
    VERDICT_REVIEW = "review"
    VERDICT_DENY = "deny"
    VERDICT_WITH_TERMS = "review ({terms})"
    VERDICT_AFTER_A_WAIT = "{verdict}, after a wait"

    TERMS_VOTES_OF_GROUP = "{count} from {group}"
    TERMS_VOTES_OF_ANYONE = "any {count}"
    TERMS_LOW_RISK = "low risk"
    TERMS_HIGH_RISK = "high risk"
    TERMS_TIMEOUT = "within {duration}"
    TERMS_UNDO_WINDOW = "{duration} to recall"


class Oddity(Wording):
    """What is odd about a call's values, the most serious first. `odd_values` finds these."""

    MIXES_SCRIPTS = (
        "“{word}” mixes alphabets, so it may not be what it looks like. It has {letters}."
    )
    HIDES_CHARACTERS = (
        "It has characters that are invisible, or that change the direction of text. "
        "They are spelt out here, like \\u200b."
    )
    PAYEE_IS_EMPTY = "It does not say whom it is for: “{argument}” is empty."
    AMOUNT_IS_ZERO = "The amount is zero."
    AMOUNT_IS_BELOW_ZERO = "The amount, {amount}, is below zero."
    AMOUNT_TOO_FINE = "{amount} has more decimal places than {currency} has, which is {decimals}."
    UNKNOWN_CURRENCY = "{currency} is not a known currency."


class Letters(Wording):
    """Some letters, after the name of their script. Any other script has Unicode's name for it."""

    LATIN_LETTERS = "Latin {letters}"
    CYRILLIC_LETTERS = "Cyrillic {letters}"
    GREEK_LETTERS = "Greek {letters}"
    HAN_LETTERS = "Han {letters}"


class LineNote(Wording):
    """Why a line of a batch has a flag. `line_flags` finds these."""

    REPEATS_LINE = "It repeats line {line}."
    REPEATS_CALL = "The same call was sent on {date}."
    DAY_OF_CALL = "{year}-{month}-{day}"
    IN_ANOTHER_BATCH = "The same line is in another batch: {title}."
    OTHER_BANK_DETAILS = "Its {argument} is not that of the last payment to this payee."
    OTHER_BANK_DETAILS_IN_BATCH = "Its {argument} is not that of line {line}, for the same payee."
