"""Tells people and programs what has happened. A notice links to a page, and decides nothing.

Events become `notices`, one for each of the `channels` that wants them. The clock does the
`sending`, through `transports`.
"""
