"""Maker-checker for any subject. It knows nothing of how tasks run.

An `Approval` is a request for a decision. Its makers caused it, and its checkers decide it.

1. `requests` creates it, with one of the `kinds`, one of the `subjects`, its `reasons` and `terms`.
2. `checkers` says who may decide it.
3. `decisions` records each decision, and closes the request once it has enough of them.

A batch is one request for many calls. Its votes are counted in `tranches`.

Its deadline runs on the `deadline_clock`. Whoever uses this app acts on a deadline that has passed.
"""
