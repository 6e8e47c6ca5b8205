from argparse import ArgumentParser
from typing import Any

from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand
from agentops.sdk import registry


class Command(AgentOpsCommand):
    help = "List the workflows and tools in AGENTOPS_APPS."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--check", action="store_true", help="print only what is wrong")

    def handle(self, *, check: bool, **_: Any) -> None:
        load_apps()
        if not registry.declared_workflows():
            self.stderr.write("No workflows are loaded. Name their modules in AGENTOPS_APPS.")
        if check:
            return
        for name, workflow in registry.declared_workflows().items():
            note = "  internal" if workflow.internal else ""
            self.say(f"workflow  {name}({', '.join(workflow.signature.parameters)}){note}")
        for name, tool in sorted(registry.tools.items()):
            self.say(f"tool      {name}({', '.join(tool.signature.parameters)})  {tool.effect}")
