"""Database plumbing that knows nothing of tasks: pools, prepared statements and pagination."""
