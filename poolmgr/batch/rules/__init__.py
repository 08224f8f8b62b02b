"""The scheduler's decisions. They are given the time and the state, and touch no database or process."""
