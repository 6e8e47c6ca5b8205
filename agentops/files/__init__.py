"""The record of who has supplied each file. Knowing a file's digest gives no access to it.

The other parts of files are:

- `agentops.sdk.files`: the `File` that apps use.
- `agentops.tasks.files`: uploads, who may read a file, and when it is deleted.
- `audit.file_contents`: the bytes, which `audit.archived_files` copies to the archives.
"""
