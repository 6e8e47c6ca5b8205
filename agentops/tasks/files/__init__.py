"""The files of tasks.

- `store` saves and reads files for the code of a running task.
- `access` takes uploads, and decides which files a person or an agent may see and pass on.
- `downloads` sends a file over HTTP.
- `pruning` deletes the files that nothing needs any longer.
"""
