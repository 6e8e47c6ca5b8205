"""The audit trail: an append-only record of events. It imports nothing of approvals or tasks.

An event goes through these modules, in this order:

1. `trail` appends it in the transaction of its change, after `redact` has masked its secrets.
2. `sealing` makes it a leaf of a Merkle `tree`, and signs the root with the key from `signing`.
   The signed root is a seal. `seal_files` keeps a copy of each seal outside the database, and
   `tallies` keeps a signed count of each task's events.
3. `actions` makes it part of the one row that tells of its payment, its halt or its sign-in.
4. `retention` moves it to one of the `archives` when it is old, and destroys it after its time,
   unless one of the `legal_holds` covers it. Its leaf stays for ever.

People read the trail with a `query`, through `search` and `export`, and programs follow it through
`feed`. `evidence` says whether a task's events are all there, and `verification` recomputes
everything. `findings` has their words. `format` holds the formats that have to be readable in seven
years.

`file_contents` keeps the documents that events name, and `archived_files` moves them with those
events.

The apps that are built on this one also use these:

- `fields`, `text_or_message` and `text` store any text in a column.
- `messages` stores our own sentences as codes. `phrases` writes times and lists, and `typed_dates`
  reads dates.
- `visibility` says which teams' rows a reader may see.
- `now` is the database's clock, and `bulk` and `query_planner` make large queries cheap.
"""
