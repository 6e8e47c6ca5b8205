"""Turns the sentences that were stored as text into codes with their values.

The tables below are the templates as they were written then. A sentence that fits none of them
stays plain text, so every row reads the same afterwards.
"""

import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from audit.text_or_message import TextOrMessageField

BATCH = 2000
WAITING_NOTES = {
    "breaker_open": "Next: {summary}. For now the breaker of the {scope} {name} is open. {reason}",
    "limit_used_up": 'Next: {summary}. The limit "{name}" of {size} is used up.',
    "next_call": "Next: {summary}",
    "can_be_recalled": "Approved, and can still be recalled: {summary}",
    "retry": "Attempt {number} of {tool}, after {error}",
    "lost_its_worker_twice": "{tool} has lost its worker twice, so it waits its turn among such steps.",
    "same_call_under_way": "The same call is under way in task {task}.",
    "stuck": "Stuck: {problem}",
    "children_stopping": "Its children are being stopped.",
    "go_ahead_offered": "It may run, and waits for its agent to claim the go-ahead.",
    "go_ahead_claimed": "Its agent has the go-ahead, and has yet to report.",
    "verify_later": "{tool} may have happened. Its verify is asked once it can no longer land.",
    "ask_operator_later": "{tool} may have happened. An operator is asked once it can no longer land.",
    "did_it_happen": "Did this happen? {summary}",
    "no_such_workflow": "The worker has no workflow named '{name}'.",
    "no_such_tool": "The worker has no tool named '{name}'.",
    "different_call": "Step {position} was {was}, but the code now calls {now}.",
    "ends_early": "The code now ends before {step}.",
    "raises_early": "The code now raises {error} before {step}.",
    "crashed_after_effect": "After an effect, the workflow raised {error}",
    "tool_changed": "{tool} has changed since {step} was first tried.",
    "input_does_not_fit": "The task's input no longer fits the workflow: {error}",
    "arguments_do_not_fit": "The arguments of {step} no longer fit the tool: {error}",
    "fallback_does_not_fit": "The arguments of {step} do not fit {tool}: {error}",
    "result_does_not_fit": "The result of {step} no longer fits the tool: {error}",
    "task_result_does_not_fit": "The result of {task} no longer fits its workflow: {error}",
    "compensation_does_not_fit": "{step} no longer fits its compensation: {error}",
    "engine_failed": "The engine failed with {error}",
}
STEP_NOTES = {
    "verified_as_done": "Its verify found that it happened.",
    "verified_as_not_done": "Its verify found that it did not happen.",
    "late_success": "Nothing more was tried, because {step} reported late that it succeeded.",
    "last_good_used": "Its last good result was used, {age} old.",
    "not_made_again": "Not made again: this is the result from task {task}.",
    "carried_over": "Carried over from {task}.",
    "sent_by": "Sent by {person}.",
    "operator_chose": "{person} chose to {choice}.",
    "result_supplied": "{person} supplied the result.",
    "undone_by_hand": "{person} undid it by hand.",
}
REPORT_LINES = STEP_NOTES | {
    "the_rest": "The rest of it",
    "fallback_stood_in": "{fallback} stood in for {tool}, after {error}",
    "tool_failed": "{tool} failed with {error}. {note}",
    "went_on_without": "Went on without {error}",
    "child_did_not_complete": "{child} did not complete: {error}",
    "child_degraded": "{child}: {note}",
    "kept_by_commit": "It came before a commit.",
    "kept_with_its_task": "Its task was spawned before a commit, or ended without undoing.",
    "kept_as_supplied": "{note} Only they know what there is to undo.",
    "kept_for_another_task": "Task {task} was given its result, and counts on it.",
    "irreversible_tool": "{tool} is irreversible.",
    "no_compensation": "{tool} has no compensation.",
    "result_was_lost": "Its result was lost, and its compensation needs that.",
    "undoing_failed": "Undoing it failed with {error}",
    "follow_child": "Follow {child}, which was still at work when this task ended.",
    "check_degraded": "See whether the result will do, and make up for what was left out.",
    "from_a_backup": "It comes from a backup, and may have had effects since that are not listed here. Look in the other systems before you do any of it again.",
    "see_parent": "See its parent, which may have got round this, or may be run again.",
    "can_be_rerun": "Mend the cause. An operator can then run it again from the failed step.",
    "safe_to_submit_again": "Nothing of it remains in effect, so it is safe to submit again.",
    "effects_remain": "What is listed as done remains in effect. Keep it, or undo it by hand.",
    "see_rerun": "See {task}, which has taken over what was done.",
}
REASONS = {
    "external_action": "It acts on an outside system.",
    "data_write": "It changes stored data.",
    "user_output": "It sends something to a person.",
    "irreversible": "It cannot be undone.",
    "sensitive": "The tool is marked sensitive.",
    "undeclared": "The policy does not declare this tool.",
    "edited": "A reviewer has edited it.",
    "low_confidence": "The agent's confidence, {confidence}, is under {minimum}.",
    "changed_since_review": "It has changed since it was first put to review.",
    "same_object": "Task {task} has a call for the same {argument} with other arguments: {summary}",
    "rule_asks": 'The rule "{rule}" asks for a review.',
    "rule_asks_first_time": 'The rule "{rule}" asks for a review: {argument} is new.',
    "rule_undecidable": 'The rule "{rule}" could not be evaluated: {why}.',
    "rule_denies": 'The rule "{rule}" denies it.',
    "over_limit": 'It would pass the limit "{limit}" of {size}.',
    "not_countable": 'It cannot be counted against the limit "{limit}" of {size}.',
    "amount_unknown": "Its amount is unknown ({why}).",
    "amount_negative": "The amount is negative.",
    "no_threshold": "No review threshold is set for {currency}.",
    "over_threshold": "The amount is over {threshold}.",
    "unusual_amount": "{amount} is over {factor} times the largest of {tool} so far, {largest}.",
    "attempt_ended": "Attempt {number} ended with {error}",
    "tool_attempt_ended": "{tool}: Attempt {number} ended with {error}",
    "verify_failed": "Its verify could not settle it: {error}",
    "still_running": "The tool was still running when this was asked, so it may yet happen.",
    "task_asks": "The task asks.",
    "proposer_says": "{person} says: {reason}",
}
# Any other value may be any text.
VALUE_PATTERNS = {"tool": r"\S+", "fallback": r"\S+", "person": r"\S+", "child": r"\S+ [0-9a-f]{8}"}


@cache
def pattern_of(template: str) -> re.Pattern[str]:
    def group(name: re.Match[str]) -> str:
        return f"(?P<{name[1]}>{VALUE_PATTERNS.get(name[1], '.*?')})"

    return re.compile(re.sub(r"\\{(\w+)\\}", group, re.escape(template)), re.DOTALL)


def coded(sentence: str, templates: dict[str, str]) -> Any:
    for code, template in templates.items():
        if found := pattern_of(template).fullmatch(sentence):
            return {"code": code, "values": found.groupdict()}
    return sentence


def coded_list(stored: str, templates: dict[str, str]) -> list[Any]:
    return [coded(sentence, templates) for sentence in json.loads(stored)]


def coded_report(stored: str) -> Any:
    report = json.loads(stored)
    for part in ("degraded", "next"):
        report[part] = [coded(line, REPORT_LINES) for line in report[part]]
    for entry in report["done"]:
        entry["note"] = entry["note"] and coded(entry["note"], REPORT_LINES)
    for entry in report["not_done"]:
        if entry["step"] is None:
            entry["summary"] = coded(entry["summary"], REPORT_LINES)
    return report


def convert(cursor: Any, table: str, column: str, empty: str, to: Callable[[str], Any]) -> None:
    """Rewrite a column. It uses SQL, because the models' fields already expect the new form."""
    cursor.execute(
        f"DECLARE old CURSOR FOR SELECT id, {column} FROM {table} WHERE {column} <> %s", [empty]
    )
    while rows := cursor.execute(f"FETCH {BATCH} FROM old").fetchall():
        changed = [(new, id) for id, old in rows if (new := json.dumps(to(old))) != old]
        cursor.executemany(f"UPDATE {table} SET {column} = %s WHERE id = %s", changed)
    cursor.execute("CLOSE old")


def store_codes(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    with schema_editor.connection.cursor() as cursor:
        convert(cursor, "tasks_task", "waiting_note", "", lambda old: coded(old, WAITING_NOTES))
        convert(cursor, "tasks_task", "degraded", "[]", lambda old: coded_list(old, REPORT_LINES))
        convert(cursor, "tasks_task", "report", "null", coded_report)
        convert(cursor, "tasks_step", "note", "", lambda old: coded(old, STEP_NOTES))
        convert(cursor, "approvals_approval", "reasons", "[]", lambda old: coded_list(old, REASONS))
        cursor.execute(
            "UPDATE tasks_task SET missed_its_join = true WHERE error = %s",
            ["It did not finish before its join ran out."],
        )


class Migration(migrations.Migration):
    dependencies = [("approvals", "0002_reason_codes"), ("tasks", "0004_plain_names")]

    operations = [
        # These columns keep their rows as they are. Only new sentences of ours get a code.
        migrations.AlterField("task", "error", TextOrMessageField(default="")),
        migrations.AlterField("task", "pause", TextOrMessageField(default="")),
        migrations.AlterField("step", "summary", TextOrMessageField()),
        migrations.AlterField("step", "error", TextOrMessageField(default="")),
        migrations.AlterField("attempt", "error", TextOrMessageField(db_default="")),
        migrations.AlterField("schedule", "pause", TextOrMessageField(default="")),
        migrations.RunPython(store_codes),
    ]
