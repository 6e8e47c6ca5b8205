"""The policy: one YAML `document`, taken in by `reading`, and stored as numbered `versions`."""
