"""The policy: one YAML document with the rules, limits, breakers and declared tools.

- `schema` says what it may contain, with its values in `fields` and its `when` in `conditions`.
- `parser` turns its text into a `Policy`, and `mistakes` says what is wrong with a text.
- `versions` stores it and says which is in force. `excerpts` gives a team its own parts.
- Before a change, `lint` warns of likely slips, `previews` tries it on recent calls, and
  `access_changes` says who would gain or lose access.
- After a change, `rechecks` has the waiting requests judged again.
"""
