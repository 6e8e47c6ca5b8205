from django.db.models import QuerySet

from agentops.tasks import heartbeats
from agentops.tasks.models import Attempt, Outcome


def lingering() -> QuerySet[Attempt]:
    """Attempts with an effect that were given up, but whose code still runs in a live worker."""
    unanswered = Attempt.objects.filter(abandoned=True, late_outcome="", outcome=Outcome.IN_DOUBT)
    return unanswered.filter(worker__in=heartbeats.living().values("name"))


def in_flight() -> list[Attempt]:
    running = Attempt.objects.filter(outcome=Outcome.RUNNING)
    ids = [*running.values_list("pk", flat=True), *lingering().values_list("pk", flat=True)]
    attempts = Attempt.objects.filter(pk__in=ids).select_related("step")
    return list(attempts.defer("step__input", "step__output").order_by("started_at"))
