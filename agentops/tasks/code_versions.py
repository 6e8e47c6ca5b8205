"""Which code this process has, and which the live workers have."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from agentops.sdk import source_digests
from agentops.tasks.models import Heartbeat
from audit.now import Now

# The version of a workflow that the code does not have.
MISSING = "missing"


@dataclass(frozen=True)
class Code:
    """The version of each workflow that one process has, and when it loaded them."""

    versions: Mapping[str, str]
    loaded_at: datetime | None

    def version_of(self, workflow: str) -> str:
        return self.versions.get(workflow, MISSING)


# Only a worker has any. Its heartbeat tells the other processes.
own = Code({}, None)


def load(apps: Collection[str]) -> None:
    """Note the versions of the apps that this process has just imported."""
    global own
    own = Code(source_digests.of_workflows(apps), datetime.now(UTC))


def of_live_workers() -> list[Code]:
    """Return the code of each live worker."""
    workers = Heartbeat.objects.filter(part="worker", expires_at__gt=Now()).order_by("name")
    return [Code(*each) for each in workers.values_list("code_versions", "code_loaded_at")]


def agreed_version(workers: Collection[Code], workflow: str) -> str | None:
    """Return the workflow's version, or None if these workers have different ones."""
    versions = {each.version_of(workflow) for each in workers} or {MISSING}
    return versions.pop() if len(versions) == 1 else None


def last_loaded_at(workers: Collection[Code]) -> datetime | None:
    """Return when the newest of these workers loaded its code."""
    return max((each.loaded_at for each in workers if each.loaded_at), default=None)
