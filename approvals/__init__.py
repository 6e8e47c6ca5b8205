"""Maker-checker for any subject. It knows nothing of how tasks run."""
