"""The real agents, each with a model that makes the calls that it is given and then stops."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.coding_agent.model import ScriptedModel

PACKAGES = ("@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.4")
CODEX_CONFIG = """
model = "gpt-5.5"
model_provider = "loopback"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.plugins = false
features.apps = false

[model_providers.loopback]
name = "loopback"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"

[projects."{project}"]
trust_level = "trusted"
"""


def install_packages(folder):
    """Returns the folder that has their programs."""
    if not (programs := Path(folder, "node_modules/.bin")).exists():
        npm = ["npm", "install", "--no-audit", "--no-fund", "--prefix", folder, *PACKAGES]
        subprocess.run(npm, check=True, timeout=300)
    return programs


class RealAgent:
    def __init__(self, programs, folder, user):
        self.programs, self.user = programs, user
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        subprocess.run(["git", "init", "--quiet", self.project], check=True)

    def install_hooks(self, *options):
        install = [sys.executable, "-m", "agentops_gate", "install", self.name, *options]
        subprocess.run(install, cwd=self.project, check=True)

    def run(self, *calls, url=None, **options):
        """Returns what the model was told of each call."""
        with ScriptedModel(calls) as model:
            argv, variables = self.command(model.url, **options)
            environment = variables | {
                "HOME": str(self.home),
                "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin",
                "AGENTOPS_URL": url or self.user.url,
                "AGENTOPS_TOKEN": self.user.token,
            }
            if "PYTHONPATH" in os.environ:
                environment["PYTHONPATH"] = os.environ["PYTHONPATH"]
            done = subprocess.run(
                argv,
                cwd=self.project,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=90,
            )
        assert "Finished." in done.stdout, done.stdout + done.stderr
        return model.told


class ClaudeCode(RealAgent):
    name = "claude-code"

    def shell(self, command):
        return "Bash", {"command": command, "description": "Do the next step"}

    def write(self, name, text):
        return "Write", {"file_path": str(self.project / name), "content": f"{text}\n"}

    def command(self, model_url, own_permissions="Bash,Write"):
        argv = [self.programs / "claude", "--print", "Go on.", "--permission-mode", "default"]
        return [*argv, "--allowedTools", own_permissions], {
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_API_KEY": "made-up",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_AUTOUPDATER": "1",
        }


class Codex(RealAgent):
    name = "codex"

    def shell(self, command):
        return "exec_command", {"cmd": command, "login": False}

    def write(self, name, text):
        return "apply_patch", f"*** Begin Patch\n*** Add File: {name}\n+{text}\n*** End Patch\n"

    def command(self, model_url):
        (self.home / ".codex").mkdir(exist_ok=True)
        config = CODEX_CONFIG.format(url=model_url, project=self.project)
        (self.home / ".codex/config.toml").write_text(config)
        # Nobody is here to trust our own hooks in its dialog.
        options = ["--dangerously-bypass-hook-trust", "--sandbox", "workspace-write"]
        return [self.programs / "codex", "exec", *options, "Go on."], {"OPENAI_API_KEY": "made-up"}
