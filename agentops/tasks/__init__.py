"""Tasks, their steps and attempts, and the queue that says which to look at."""
