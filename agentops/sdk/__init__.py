"""What an app's code uses to declare its tools and workflows. It needs no Django.

- `tools` and `workflows` declare them, and `registry` finds them by name.
- `run` is what a workflow can do besides calling tools. It hands every step to the engine.
- `signature` checks the arguments and the result of a function, and `values` stores them as JSON.
- `files` has `File`, whose content is stored outside that JSON.
- `errors` has the exceptions, and `retry` says how often each kind of error is tried again.
- `single_request` and `http` tell a refused HTTP request from one that may have had its effect.
- `yaml_reader` and `mcp_config` read the files that people write.

`event_loop`, `name_patterns`, `replies` and `source_digests` are not for apps. They are here
because they need no Django either, and the packages above this one use them.
"""
