from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import CommandError

from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand, file_argument
from agentops.guards.policy import access_changes, lint, previews, versions
from agentops.guards.policy.parser import is_empty, parse_proposal
from agentops.web.as_shown import describe_access_change
from audit.actors import SERVER


class Command(AgentOpsCommand):
    help = "Show, check and apply the policy."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        verbs.add_parser("show", help="print the policy in force, as a file that can be applied")
        for name, description in {
            "check": "say what is wrong with a file; needs no database",
            "diff": "say what a file would change, and have meant for the latest calls",
            "apply": "put a file in force",
        }.items():
            verbs.add_parser(name, help=description).add_argument(
                "file", help="or - for standard input"
            )

    def handle(self, *, verb: str, file: str = "", **_: Any) -> None:
        if verb == "show":
            version = versions.current()
            self.stderr.write(f"Version {version.number}", style_func=str)
            # An empty policy may be stored from before such files were refused.
            self.stdout.write("{}" if is_empty(version.source) else version.source)
            return
        load_apps()
        try:
            source = versions.normalize_source(file_argument(file))
            parsed = parse_proposal(source)
        except ValidationError as error:
            raise CommandError("\n".join([f"{file} is refused.", *error.messages])) from None
        warnings = lint.warnings(parsed)
        if verb != "check":
            teams = versions.current().policy.all_teams, parsed.policy.all_teams
            warnings += access_changes.warnings(*teams)
        for warning in warnings:
            self.say(f"Warning: {warning}")
        if verb == "check":
            policy = parsed.policy
            self.say(f"It is valid. Rules: {len(policy.rules)}. Limits: {len(policy.limits)}.")
        elif verb == "diff":
            self._diff(source)
        elif applied := versions.apply(SERVER, source):
            self.say(f"Version {applied.number} is in force.")
        else:
            self.say(f"It is in force already, as version {versions.current().number}.")

    def _diff(self, source: str) -> None:
        preview = previews.preview(versions.current(), source)
        for line in preview.diff:
            self.say(line)
        for change in preview.access:
            self.say(describe_access_change(change))
        self.say(f"Of the last {preview.calls:,} calls, {len(preview.differences):,} would differ.")
        for call in preview.differences:
            self.say(f"  {call['summary']}: {call['was']} -> {call['would_be']}")
