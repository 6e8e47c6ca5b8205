"""Tells people and programs what has happened. A notice links to a page, and decides nothing.

1. `announcements` puts an event into words.
2. `notices` stores those as a notice for each of the `channels` that wants it.
3. `sending` chooses when a channel's notices go out, and tries again after a failure.
4. `transports` makes one delivery: a webhook for a program, or a digest for people.
"""
