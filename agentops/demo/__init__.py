"""A payments desk. desk.py is the example to copy; bank.py stands in for the world."""
