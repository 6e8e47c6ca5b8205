"""What the gate knows of a coding agent's commands and edits.

- `shell` parses a command line into its commands, or says why it is not plain enough for that.
- `read_only` lists the commands and options that only read.
- `patterns` matches a command against a rule's `command`.
- `paths` finds the files of an edit, and knows which of them control the agent.
"""
