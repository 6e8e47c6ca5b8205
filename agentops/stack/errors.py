class StackError(Exception):
    """Something cannot start. The message names the cause and, where known, the fix."""
