"""Adds the demo's users, policy and first tasks to an installation, and takes them out of use."""

import time
from importlib.resources import files

from django.utils.crypto import salted_hmac

from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER, Caller
from agentops.accounts.models import Role, User
from agentops.guards.models import PolicyVersion
from agentops.guards.policy import versions
from agentops.tasks.models import FINAL, State, Task
from agentops.tasks.submit import submit
from audit.actors import Actor

MAKER = "demo-maker"
# Each user's roles and purpose.
# The maker is a reviewer too, to show that the role does not let anyone check their own work.
USERS = {
    MAKER: ([Role.ADMIN, Role.REVIEWER], "starts tasks and proposes policy, and approves neither"),
    "demo-reviewer-1": ([Role.REVIEWER], "approves, for finance"),
    "demo-reviewer-2": ([Role.REVIEWER], "approves, for treasury"),
    "demo-operator": ([Role.OPERATOR], "holds the kill switch, rescues stuck tasks"),
    "demo-auditor": ([Role.AUDITOR], "searches the audit trail"),
}
GROUPS = {"demo-reviewer-1": ["finance"], "demo-reviewer-2": ["treasury"]}
TASKS = [
    ("check_balance", {}),
    ("pay_invoice", {"number": "INV-1001"}),
    ("pay_invoice", {"number": "INV-1002"}),
    ("pay_invoice", {"number": "INV-1003"}),
    ("daily_brief", {}),
]
MAX_WAIT_SECONDS = 30
DEMO_ACTOR = Actor("the demo", "command")


def password(name: str) -> str:
    """Return a user's password. It is the same at each start, and differs by installation."""
    return salted_hmac("agentops.demo", name, algorithm="sha256").hexdigest()[:16]


def install() -> None:
    """Add whatever is missing of the demo's users, policy and tasks."""
    for name, (roles, _) in USERS.items():
        user = User.objects.filter(username=name).first()
        if user is None:
            users.add(THE_SERVER, name, roles, groups=GROUPS.get(name, ()), password=password(name))
        elif not user.is_active:
            users.change(THE_SERVER, name, roles=roles, active=True)
    if versions.current().source == versions.DEFAULT_SOURCE:
        versions.apply(DEMO_ACTOR, (files(__package__) / "policy.yaml").read_text("utf-8"))
    maker = Caller(Actor(MAKER, "command"), users.find(MAKER))
    task_ids = [
        submit(maker, workflow, input, idempotency_key=f"demo-{number}").pk
        for number, (workflow, input) in enumerate(TASKS)
    ]
    # Wait for the tasks, so that the first page that anyone sees has something to decide.
    running = Task.objects.filter(pk__in=task_ids).exclude(state__in=[*FINAL, State.WAITING])
    give_up_at = time.monotonic() + MAX_WAIT_SECONDS
    while running.exists() and time.monotonic() < give_up_at:
        time.sleep(0.1)


def uninstall() -> None:
    """Deactivate the demo's users, and restore the default policy if the demo's is in force."""
    # The demo's rules must not allow a real tool that has the same name as one of the demo's.
    if PolicyVersion.objects.filter(number=versions.current().number, by=DEMO_ACTOR.name).exists():
        versions.apply(DEMO_ACTOR, versions.DEFAULT_SOURCE)
    # Passwords that were printed to a terminal must not open a real installation.
    for user in User.objects.filter(username__in=USERS, is_active=True):
        users.change(THE_SERVER, user.username, roles=[], active=False)
