"""Workflows whose calls are chosen by a model, by a plan, or by an agent that runs elsewhere.

An agent (`definition`) is a `loop`: ask a model, make the calls that it proposes, tell it what came
of them. Asking is a call of a tool (`asking`), so it is gated, retried and stored like any other.
The `conversation` is never stored; each replay builds it again from the checkpoints. `offers` says
what the model may call, and only `providers` imports pydantic-ai.
"""
