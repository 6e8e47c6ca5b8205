"""The translations of the console and the notices, and how each language writes a date."""
