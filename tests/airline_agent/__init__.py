"""An agent on recorded conversations: python -m tests.airline_agent FILE

FILE is that of tests.airline. A loopback provider says what the recorded model said.
"""
