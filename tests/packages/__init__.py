"""AgentOps as it is shipped: built, installed outside the checkout, and run from there.

`python -m tests.packages` runs these. `make test` does not, because installing takes minutes.
"""
