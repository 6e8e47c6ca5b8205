# For Claude Code, Codex and Cursor. Reads and ordinary git queries pass, and everything else waits
# for a reviewer. So does a tool that is not declared here.
tools:
  # Shell commands. The server parses each into its parts.
  Bash: {coding_agent: shell}
  Shell: {coding_agent: shell}

  # Changes to files.
  Edit: {coding_agent: edit}
  MultiEdit: {coding_agent: edit}
  Write: {coding_agent: edit}
  NotebookEdit: {coding_agent: edit}
  Delete: {coding_agent: edit}
  apply_patch: {coding_agent: edit}

  # A request to the web can carry data out, so it is no read.
  WebFetch: {coding_agent: other, summary: "Fetch {url}"}
  WebSearch: {coding_agent: other}

  # Subagents, whose own calls are asked for too, and the tools of MCP servers.
  Agent: {coding_agent: other}
  Task: {coding_agent: other}
  "mcp__*": {coding_agent: other}
  "MCP:*": {coding_agent: other}

  # Reads.
  Read: &read {coding_agent: other, effect: read}
  Glob: *read
  Grep: *read
  view_image: *read
  ToolSearch: *read

  # These stay inside the agent: its to-do list, and its questions to its user.
  TodoWrite: &internal {coding_agent: other, category: internal}
  TaskCreate: *internal
  TaskUpdate: *internal
  TaskGet: *read
  TaskList: *read
  update_plan: *internal
  AskUserQuestion: *internal
  request_user_input: *internal
  EnterPlanMode: *internal
  ExitPlanMode: *internal

rules:
  # Such as ls, cat, grep, find, git status, git diff and git log, with their harmless options.
  # A line passes only if each of its commands is allowed.
  - name: commands that only read
    match: {command: read-only}
    then: allow

  # To let more pass, take the # from these. Together they let the agent run any code that it writes.
  # - name: tests
  #   match: {command: [npm test, "pytest [-x] [-q] *"]}
  #   then: allow
  # - name: edits in the project
  #   match:
  #     tool: [Edit, MultiEdit, Write, apply_patch]
  #     when: 'paths.all(path, path.startsWith(metadata.cwd + "/"))'
  #   then: allow
