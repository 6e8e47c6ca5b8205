import os

from hypothesis import HealthCheck, Phase, settings

# PROPERTY_SCALE=20 runs twenty times as many examples.
SCALE = int(os.environ.get("PROPERTY_SCALE", 1))


def seeded(examples, **more):
    return settings(
        max_examples=examples * SCALE,
        # Shrinking a failure takes minutes on a real database, so only a long run does it.
        phases=[Phase.explicit, Phase.generate, *[Phase.shrink] * (SCALE > 1)],
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        **more,
    )
