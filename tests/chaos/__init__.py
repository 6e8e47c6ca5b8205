"""Payments under faults, judged by the bank's ledger: python -m tests.chaos --help

Every fault hits a process that the run itself has started.
"""
