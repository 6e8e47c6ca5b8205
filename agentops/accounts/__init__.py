"""People and agents: their roles, their tokens and what they may do."""
