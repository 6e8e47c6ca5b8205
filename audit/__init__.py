"""The audit trail. It knows nothing of approvals or tasks.

An event is appended (`trail`) in the transaction of its change. `sealing` then makes it a leaf of
a Merkle `tree` and signs the root, with a copy kept `outside` the database. `verifying` recomputes
all of that. Old events leave for `archives`, and their leaves stay. `format` holds all that has to
be readable in seven years.
"""
