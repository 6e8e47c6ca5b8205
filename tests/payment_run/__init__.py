"""A month of real payments as one batch, under faults: python -m tests.payment_run FILE.csv"""
