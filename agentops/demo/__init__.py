"""desk.py and brief.py are the examples to copy. The other modules stand in for the world."""
