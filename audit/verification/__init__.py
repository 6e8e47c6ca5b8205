"""Checks that the trail is as it was sealed.

`verifier` does the checking, a step at a time. `runs` drives it: all at once for the command, and
a little at a time for the clock. `state` keeps the progress and the last result, for every page
that shows the trail.
"""
