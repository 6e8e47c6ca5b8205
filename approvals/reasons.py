"""The wording of the reasons that a request shows. `audit.messages` says how they are stored."""

from audit.messages import Wording


class Reason(Wording):
    """Why people are asked. Renaming a member takes a migration; rewording one does not."""

    # What a call is.
    EXTERNAL_ACTION = "It acts on an outside system."
    DATA_WRITE = "It changes stored data."
    USER_OUTPUT = "It sends something to a person."
    IRREVERSIBLE = "It cannot be undone."
    SENSITIVE = "The tool is marked sensitive."
    UNDECLARED = "The policy does not declare this tool."
    EDITED = "A reviewer has edited it."
    LOW_CONFIDENCE = "The agent's confidence, {confidence}, is under {minimum}."
    CHANGED_SINCE_REVIEW = "It has changed since it was first put to review."
    SAME_OBJECT = "Task {task} has a call for the same {argument} with other arguments: {summary}"
    SAME_OBJECT_ELSEWHERE = "Another team has a call for the same {argument}. Ask them first."
    OTHER_TEAMS_TOOL = "The tool {tool} belongs to a team that this task is not in."
    OTHER_TEAMS_WORKFLOW = "The workflow {workflow} belongs to a team that this task is not in."

    # A coding agent's call.
    RUNS_A_COMMAND = "It runs a shell command."
    COMMAND_NOT_ALLOWED = "No rule allows this: {command}"
    COMMAND_UNCLEAR = "The policy cannot tell what this command does, because {why}."
    CHANGES_FILES = "It changes files."
    FILES_UNCLEAR = "The policy cannot tell which files it changes."
    AGENT_SETTINGS = (
        "It may change the settings of the agent or of git, and so get round these checks."
    )

    # Rules and limits.
    RULE_ASKS = 'The rule "{rule}" asks for a review.'
    RULE_ASKS_FIRST_TIME = 'The rule "{rule}" asks for a review: {argument} is new.'
    RULE_GIVES_REASON = "{reason}"
    RULE_UNDECIDABLE = 'The rule "{rule}" could not be evaluated: {why}.'
    RULE_DENIES = 'The rule "{rule}" denies it.'
    RULE_DENIES_BECAUSE = 'The rule "{rule}" denies it: {reason}'
    OVER_LIMIT = 'It would pass the limit "{limit}" of {size}.'
    NOT_COUNTABLE = 'It cannot be counted against the limit "{limit}" of {size}.'

    # The amount.
    AMOUNT_UNKNOWN = "Its amount is unknown ({why})."
    AMOUNT_NEGATIVE = "The amount is negative."
    NO_THRESHOLD = "No review threshold is set for {currency}."
    OVER_THRESHOLD = "The amount is over {threshold}."
    UNUSUAL_AMOUNT = "{amount} is over {factor} times the largest of {tool} so far, {largest}."

    # Batches.
    LINE_OF_A_BATCH = "Every line of a batch needs a reviewer."
    SAME_OBJECT_IN_BATCH = "Another line has the same {argument}, but other details."
    TO_BE_SENT_AGAIN = "It was sent before, and an operator has said that it did not happen."
    TOTAL_MEETS_RULE = 'The rule "{rule}" applies to the total of {total}.'
    TOTAL_OVER_LIMIT = 'Together the lines would pass the limit "{limit}" of {size}.'
    TOTAL_DENIED = 'The rule "{rule}" denies the total of {total}.'

    # Unknown outcomes and escalations.
    ATTEMPT_ENDED = "Attempt {number} ended with {error}"
    TOOL_ATTEMPT_ENDED = "{tool}: Attempt {number} ended with {error}"
    VERIFY_FAILED = "Its verify could not settle it: {error}"
    STILL_RUNNING = "The tool was still running when this was asked, so it may yet happen."

    # Questions and changes.
    TASK_ASKS = "The task asks."
    PROPOSER_SAYS = "{person} says: {reason}"


class Obstacle(Wording):
    """Why the policy cannot tell what a command does. Each follows "because"."""

    NO_COMMAND = "there is no command"
    COMMAND_TOO_LONG = "it has over {count} characters"
    COMMAND_NOT_PARSED = "it could not be parsed"
    MAY_BE_FOR_WINDOWS = "it may be for a shell of Windows"
    OUTPUT_AS_A_WORD = "it uses the output of a command as a word"
    COMMAND_AS_A_FILE = "it uses a command as a file"
    USES_A_VARIABLE = "it uses a variable"
    SETS_A_VARIABLE = "it sets a variable"
    HAS_A_HERE_DOCUMENT = "it has a here-document"
    RUNS_IN_THE_BACKGROUND = "it leaves a command running in the background"
    REDIRECTS = "it redirects to or from a file"
    OTHER_SYNTAX = "it is more than a row of simple commands"
    UNCLEAR_WORD = "a shell could expand one of its words, or read it in another way"


class UnknownAmount(Wording):
    """Why the amount of a call cannot be read from its arguments."""

    AMOUNT_IS_MISSING = "the amount or its currency is missing"
    NOT_AN_AMOUNT = "it is not an amount with its currency"
    NOT_A_PLAIN_NUMBER = "it is not a plain number"
    POINT_MAY_MARK_THOUSANDS = "its point may mark thousands"
    KEY_IS_GIVEN_TWICE = "{key} is given twice, in different case"
    NAMES_ANOTHER_CURRENCY = "the policy says {currency}, but the call names another currency"
    FRACTION_OF_MINOR_UNIT = "it is counted in minor units, but is not a whole number"
    MINOR_UNIT_IS_DISPUTED = (
        "payment providers count {currency} in different units, "
        "so the policy has to give its `decimals`"
    )
    NO_MINOR_UNIT = (
        "ISO 4217 has no minor unit for {currency}, so the policy has to give its `decimals`"
    )
