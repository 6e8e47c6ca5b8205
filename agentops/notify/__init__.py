"""Tells people and programs what has happened. A notice links to a page, and decides nothing.

1. `notices` turns an event into a notice for each of the `channels` that wants it.
2. `sending` chooses when a channel's notices go out, and tries again after a failure.
3. `transports` makes one delivery: a webhook for a program, or a digest for people.
"""
