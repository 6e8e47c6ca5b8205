"""The gate: the checks that a step passes before it runs."""
