"""An agent on recorded conversations: python -m tests.airline_agent FILE [--sample N]

FILE is that of tests.airline. Each message of a customer is a task, and all are sent at the start.
A loopback provider says what the recorded model said, and compares each request with the recording.
"""
