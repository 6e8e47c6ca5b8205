"""Schemathesis against the demo's OpenAPI document: python -m tests.fuzz

It fails on a 5xx, on an answer that the document does not describe, and on a route that never
succeeded, since that route's refusals alone would prove little.
"""
