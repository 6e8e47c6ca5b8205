"""The sentences of alerts, which are stored, and the names of the figures that they quote."""

from audit.messages import Wording


class AlertText(Wording):
    """What an alert says."""

    ALERT_UNRESTORABLE = "Tasks whose checkpoints cannot be restored under this code: {count}."
    ALERT_VERIFICATION = "The audit trail failed its last verification."
    ALERT_UNTAKEN = "Work has been due for {age}, and no worker has taken it."
    ALERT_HOST = "{cause} Tasks that wait for it: {count}."
    ALERT_FIGURE = "{figure}: {value} of the last hour's {count} tasks."
    ALERT_CHANNEL = "Notices to {channel} are not being delivered."
    ALERT_OF_TEAM = "{alert} Team: {team}."


class FigureName(Wording):
    """What each health figure is called."""

    FIGURE_SUCCESS = "Task success"
    FIGURE_FIRST_TRY = "First-try success"
    FIGURE_AFTER_RETRY = "Success after retry"
    FIGURE_FELL_BACK = "Fell back"
    FIGURE_RESCUES = "Rescued by a person"
    FIGURE_RECOVERY = "Mean automatic recovery"
    FIGURE_UNRESTORED = "Checkpoints not restored"
    FIGURE_COMPENSATION = "Compensation success"
