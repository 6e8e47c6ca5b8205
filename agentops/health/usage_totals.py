"""The tokens and money that each workflow has spent on models.

A reply is added to the `UsageTotal` of its minute when it becomes a checkpoint. So open tasks
count at once, pruning takes nothing away, and a step that a rerun has copied adds nothing.
"""

from datetime import datetime

from django.db.models import Q, Sum

from agentops.health.models import UsageTotal
from agentops.sdk.replies import Usage
from agentops.tasks import model_usage
from agentops.tasks.models import Step

# No real reply comes near this. A provider's nonsense must not overflow a column, because that
# would fail the reply's checkpoint too.
MAX_REPLY_TOKENS = 10**9


def to_add(step: Step) -> Usage | None:
    """Return what a step's attempt adds to the totals, or None if it got no reply of a model."""
    if (reply := model_usage.reply_of(step)) is None:
        return None
    usage = reply.usage
    counts = (usage.input_tokens, usage.output_tokens)
    is_plausible = all(0 <= count <= MAX_REPLY_TOKENS for count in counts)
    # A provider that reports no tokens has not answered for free.
    return usage if usage.tokens and is_plausible else Usage(unpriced=1)


def by_workflow(since: datetime, selected: Q) -> dict[str, Usage]:
    """Return what each workflow has used since the start of that minute, the costliest first.

    `selected` comes from `figures.selection`.
    """
    totals = UsageTotal.objects.filter(selected, minute__gte=since.replace(second=0, microsecond=0))
    sums = totals.values_list("workflow").annotate(
        Sum("input_tokens"), Sum("output_tokens"), Sum("cost"), Sum("unpriced")
    )
    used = {workflow: Usage(*figures) for workflow, *figures in sums.order_by("workflow")}
    return dict(sorted(used.items(), key=lambda each: (-each[1].cost, -each[1].tokens)))
