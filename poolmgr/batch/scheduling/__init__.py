"""The agent's work: each cycle submits, starts, checks and purges requests."""
