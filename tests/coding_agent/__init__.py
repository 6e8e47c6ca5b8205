"""Runs Claude Code and Codex, from their vendors' npm packages, through the hooks.

Each has an empty environment, a throwaway home and project, a made-up key, telemetry and updates
off, and a scripted model on loopback.
"""
