"""Database plumbing that knows nothing of tasks: pools, statements, queries and pagination."""
