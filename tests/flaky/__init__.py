"""Many tasks against services that fail one request in ten: python -m tests.flaky [TASKS]"""
