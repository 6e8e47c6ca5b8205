"""The policy: one YAML document with the rules, limits, breakers and declared tools.

- `schema` says what it may contain, with its values in `fields` and its `when` in `conditions`.
- `parser` turns its text into a `Policy`, and `versions` stores it and says which is in force.
- Before a change, `lint` warns of likely slips and `previews` tries it on recent calls.
"""
