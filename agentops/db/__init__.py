"""Database plumbing that knows nothing of tasks: pools, statements, locks and pagination."""
