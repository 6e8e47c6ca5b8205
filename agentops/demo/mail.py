"""The demo's mail server. It writes each message to a file."""

from agentops import Transient, current_step
from agentops.demo import troubles


def deliver(to: str, text: str) -> None:
    """Put a message in the outbox. A repeat under the same key writes the same file again."""
    step = current_step()
    account = to.partition("@")[2].removesuffix(".example")
    if troubles.refuses("mail", step.attempt, account):
        raise Transient("the mail server is not answering")
    outbox = troubles.home() / "demo-outbox"
    outbox.mkdir(exist_ok=True)
    (outbox / f"{step.idempotency_key}.txt").write_text(f"{to}\n\n{text}\n", "utf-8")
