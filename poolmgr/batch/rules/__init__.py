"""The scheduler's decisions. Each takes the time and the state as arguments, and does no I/O."""
